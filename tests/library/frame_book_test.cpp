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
      const auto id = book.place(bytes, "block", random() % 4 == 0);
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

TEST_CASE("an eager body shares no memory with a block whose raw address was taken") {
  const auto [first_exposed, second_exposed, shares] = GENERATE(
      table<bool, bool, bool>({{false, false, true}, {true, false, false}, {false, true, false}}));
  FrameBook book{Reuse::eager, nullptr};
  const auto first = book.place(1000, "first", first_exposed);
  book.free(first);
  const auto second = book.place(1000, "second", second_exposed);
  CHECK((book.range(first) == book.range(second)) == shares);
  CHECK(book.close().planned().placement.bytes == 1024);
}

TEST_CASE("the live peak counts a block from its first use to its last") {
  FrameBook book{Reuse::never, nullptr};
  const auto early = book.place(1000, "early", false);
  book.next_operation();
  book.use(early, false);
  book.place(10, "beside it", false);
  book.next_operation();
  book.place(700, "after its last use", false);
  const Layout layout = book.close();
  CHECK(layout.live_peak_bytes == 1010);
  CHECK(layout.placement.bytes == 1024 + 256 + 768);
}

TEST_CASE("a capture needs no barrier until a block is exposed") {
  FrameBook book{Reuse::captured, nullptr};
  const auto first = book.place(1000, "first", false);
  book.free(first);
  CHECK_FALSE(book.awaits_barrier(false));
  CHECK(book.awaits_barrier(true));
  const auto second = book.place(1000, "second", false);
  CHECK(book.range(second) == book.range(first));

  book.use(second, true);
  book.free(second);
  CHECK(book.awaits_barrier(false));
  CHECK(book.range(book.place(1000, "third", false)) != book.range(second));
}

TEST_CASE("an exposed block gets loose memory only after a barrier") {
  const bool has_barrier = GENERATE(false, true);
  const auto capture = [&](const Layout* plan, bool follows) {
    FrameBook book{Reuse::captured, plan};
    book.next_operation();
    const auto first = book.place(1000, "first", false);
    book.free(first);
    if (has_barrier) book.release_held();
    const auto second = book.place(1000, "second", true);
    CHECK((book.range(first) == book.range(second)) == has_barrier);
    CHECK(book.followed_plan() == follows);
    return book.close();
  };
  Layout plan = capture(nullptr, false).planned();
  capture(&plan, true);
  plan.placement.offsets = {0, 0};
  capture(&plan, has_barrier);
}

TEST_CASE("between barriers no exposed block shares memory with any other") {
  const unsigned seed = GENERATE(range(0U, 50U));
  std::mt19937 random{seed};
  const Layout wrong_plan = play(seed, Reuse::eager, nullptr).planned();
  FrameBook book{Reuse::captured, seed % 2 == 0 ? &wrong_plan : nullptr};
  std::vector<FrameBook::Id> live;
  std::vector<FrameBook::Id> freed;  // Since the last barrier.
  std::vector<bool> is_exposed;
  for (unsigned turn = 0; turn < 300; ++turn) {
    const bool exposes = turn > 4 * seed && random() % 4 == 0;
    const unsigned choice = random() % 16;
    if (choice == 0) {
      book.release_held();
      freed.clear();
    } else if (choice < 8 || live.empty()) {
      const std::size_t planned = wrong_plan.lifetimes[is_exposed.size() % 100].bytes;
      const Range place = book.range(live.emplace_back(book.place(planned, "block", exposes)));
      is_exposed.push_back(exposes);
      for (const FrameBook::Id other : freed) {
        if (!exposes && !is_exposed[other]) continue;
        REQUIRE((place.end <= book.range(other).begin || book.range(other).end <= place.begin));
      }
    } else {
      std::swap(live[random() % live.size()], live.back());
      book.use(live.back(), exposes);
      if (exposes) is_exposed[live.back()] = true;
      book.free(freed.emplace_back(live.back()));
      live.pop_back();
    }
  }
}
