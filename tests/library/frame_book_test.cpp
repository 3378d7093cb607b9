#include "ledger/frame_book.hpp"

#include <algorithm>
#include <random>

#include "support/catch.hpp"

using namespace stepgraph::ledger;

namespace {

/// Plays a random body, and checks that no block lands on one that may still be in use.
Layout play(unsigned seed, Reuse reuse, const Layout* plan, bool* followed = nullptr) {
  std::mt19937 random{seed};
  FrameBook book{reuse, plan};
  std::vector<FrameBook::Id> live;
  std::vector<FrameBook::Id> freed_in_fork;
  int forks = 0;
  for (int turn = 0; turn < 300; ++turn) {
    book.next_operation();
    const unsigned choice = random() % 16;
    if (choice < 8) {
      if (reuse == Reuse::captured) book.release_held();
      const std::size_t bytes = random() % 5000;
      if (turn > 100 && seed % 2 == 0) book.expose();
      const auto id = book.place(bytes, "block");
      const auto overlaps = [&](FrameBook::Id other) {
        return book.range(id).begin < book.range(other).end &&
               book.range(other).begin < book.range(id).end;
      };
      REQUIRE(std::ranges::none_of(live, overlaps));
      REQUIRE(std::ranges::none_of(freed_in_fork, overlaps));
      live.push_back(id);
    } else if (choice < 14 && !live.empty()) {
      std::swap(live[random() % live.size()], live.back());
      book.free(live.back());
      if (forks > 0) freed_in_fork.push_back(live.back());
      live.pop_back();
    } else if (choice == 14 && forks < 2) {
      if (reuse == Reuse::captured) book.release_held();
      book.open_fork();
      ++forks;
    } else if (forks > 0) {
      book.join_fork();
      if (--forks == 0) freed_in_fork.clear();
    }
  }
  if (followed != nullptr) *followed = book.followed_plan();
  return book.close();
}

}  // namespace

TEST_CASE("a capture follows the plan that was made from its warm-up") {
  const unsigned seed = GENERATE(range(0U, 20U));
  const Layout plan = play(seed, Reuse::eager, nullptr).planned();
  bool followed = false;
  const Layout captured = play(seed, Reuse::captured, &plan, &followed);
  CHECK(followed);
  CHECK(captured.placement.offsets == plan.placement.offsets);
}

TEST_CASE("a body that strays from the plan is still never overlapped") {
  const unsigned seed = GENERATE(range(0U, 20U));
  Layout plan = play(seed, Reuse::eager, nullptr);
  bool followed = true;
  SECTION("with another body's plan") { play(seed + 1, Reuse::captured, &plan, &followed); }
  SECTION("with a plan that stacks everything at offset 0") {
    std::ranges::fill(plan.placement.offsets, 0);
    play(seed, Reuse::captured, &plan, &followed);
  }
  CHECK_FALSE(followed);
}

TEST_CASE("memory is reused at once until the first exposure, and then at barriers") {
  FrameBook book{GENERATE(Reuse::eager, Reuse::captured), nullptr};
  const auto first = book.place(1000, "first");
  book.free(first);
  const auto second = book.place(1000, "second");
  CHECK(book.range(second) == book.range(first));
  CHECK(book.loosened() == 1);

  book.expose();
  book.free(second);
  CHECK(book.range(book.place(1000, "third")) != book.range(second));
  book.open_fork();
  CHECK(book.held_bytes() == 0);
  book.release_held();
  book.join_fork();
  CHECK(book.held_bytes() == 1024);
  book.release_held();
  CHECK(book.range(book.place(1000, "fourth")) == book.range(second));
  CHECK(book.loosened() == 1);
  CHECK(book.close().survivors == std::vector<std::size_t>{2, 3});
}

TEST_CASE("the live peak counts a block from its first use to its last") {
  FrameBook book{Reuse::never, nullptr};
  const auto early = book.place(1000, "early");
  book.next_operation();
  book.use(early);
  book.place(10, "beside it");
  book.next_operation();
  book.place(700, "after its last use");
  const Layout layout = book.close();
  CHECK(layout.live_peak_bytes == 1010);
  CHECK(layout.placement.bytes == 1024 + 256 + 768);
}

TEST_CASE("between barriers an exposed body shares no memory, whatever its plan") {
  const unsigned seed = GENERATE(range(0U, 50U));
  std::mt19937 random{seed};
  const Layout wrong_plan = play(seed, Reuse::eager, nullptr).planned();
  FrameBook book{seed % 3 == 0 ? Reuse::eager : Reuse::captured,
                 seed % 2 == 0 ? &wrong_plan : nullptr};
  book.expose();
  std::vector<FrameBook::Id> live;
  std::vector<FrameBook::Id> freed;  // Since the last barrier.
  for (unsigned turn = 0, placed = 0; turn < 300; ++turn) {
    const unsigned choice = random() % 16;
    if (choice == 0) {
      book.release_held();
      freed.clear();
    } else if (choice < 8 || live.empty()) {
      const std::size_t planned = wrong_plan.lifetimes[placed++ % 100].bytes;
      const Range place = book.range(live.emplace_back(book.place(planned, "block")));
      for (const FrameBook::Id other : freed) {
        REQUIRE((place.end <= book.range(other).begin || book.range(other).end <= place.begin));
      }
    } else {
      std::swap(live[random() % live.size()], live.back());
      book.free(freed.emplace_back(live.back()));
      live.pop_back();
    }
  }
}
