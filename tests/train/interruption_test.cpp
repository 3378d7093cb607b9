#include <sys/resource.h>

#include <random>
#include <thread>

#include "restart/boundary.hpp"
#include "support/catch.hpp"
#include "train/child.hpp"
#include "train/sample_run.hpp"

using namespace train;
using std::chrono::microseconds;
using std::chrono::milliseconds;

TEST_CASE("a second writer is refused under any name until the first has gone") {
  const SampleRun run;
  run.save(1);
  const std::string link = run.folder / "latest";
  std::filesystem::create_symlink(run.options.checkpoint, link);
  {
    Keeper first{run.options, run.corpus};
    CHECK_THROWS_WITH(run.save(2), mentions(run.options.checkpoint + ": another process"));
    CHECK_THROWS_WITH(LockedFile{link}, mentions("another process"));
    CHECK(Child{[&] { return run.save(2), 0; }}.wait() == 99);
    CHECK(run.read().checkpoint == run.checkpoint(1));
    first.save(run.checkpoint(3));
  }
  CHECK(run.read().checkpoint == run.checkpoint(3));
  LockedFile{link}.replace({bytes_of(std::string{"new"})});
  CHECK(contents_of(run.options.checkpoint) == "new");
  CHECK(run.folder.file_count() == 3);
  CHECK_THROWS_WITH(LockedFile{run.folder / ""}, mentions("not a file"));
}

TEST_CASE("a full disk leaves the last checkpoint whole") {
  const SampleRun run;
  run.save(1);
  const rlim_t size = std::filesystem::file_size(run.options.checkpoint);
  const rlim_t room = GENERATE_COPY(rlim_t{0}, size / 2, size - 1);
  Child writer{[&] {
    const Boundary boundary{run.options};
    const rlimit limit{room, room};
    setrlimit(RLIMIT_FSIZE, &limit);
    try {
      run.save(2);
    } catch (const std::runtime_error& error) {
      return (mentions("File too large") && mentions("is unchanged")).match(error.what()) ? 0 : 1;
    }
    return 2;
  }};
  CHECK(writer.wait() == 0);
  CHECK(run.read().checkpoint == run.checkpoint(1));
  CHECK(run.folder.file_count() == 2);
}

TEST_CASE("SIGKILL during a write leaves a whole checkpoint and no pile of files") {
  SampleRun run;
  run.options.config.width = 64;
  run.options.recipe.steps = 1000000;
  run.save(1);
  const std::string draft = run.options.checkpoint + ".tmp";
  std::mt19937 random{std::random_device{}()};
  std::int64_t step = 1;
  int kills_in_writes = 0;
  for (int kills = 0; kills_in_writes < 20 || step < 5; ++kills) {
    REQUIRE(kills < 1000);
    Child writer{[&]() -> int {
      Keeper keeper{run.options, run.corpus};
      for (std::int64_t next = step + 1;; ++next) keeper.save(run.checkpoint(next));
    }};
    const auto deadline = std::chrono::steady_clock::now() + milliseconds{200};
    while (!std::filesystem::exists(draft) && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(microseconds{50});
    }
    std::this_thread::sleep_for(microseconds{random() % (1U << kills % 18)});
    REQUIRE(writer.kill_now() == -SIGKILL);
    kills_in_writes += std::filesystem::exists(draft) ? 1 : 0;
    REQUIRE(run.folder.file_count() <= 4);

    const LockedFile next_run{run.options.checkpoint};
    REQUIRE_FALSE(std::filesystem::exists(draft));
    const Checkpoint found = run.read().checkpoint;
    REQUIRE(found.progress.step >= step);
    step = found.progress.step;
    REQUIRE(found == run.checkpoint(step));
  }
}

TEST_CASE("checkpoints are due on the period and at the end") {
  Options options;
  options.recipe.steps = 10;
  const auto due = [&] {
    const Boundary boundary{options};
    std::vector<int> steps;
    for (int done = 1; done <= 10; ++done) {
      if (boundary.decide(done).checkpoint) steps.push_back(done);
      CHECK(boundary.decide(done).stop_signal == 0);
    }
    return steps;
  };
  options.checkpoint_every = 4;
  CHECK(due().empty());
  options.checkpoint = "run.safetensors";
  CHECK(due() == std::vector{4, 8, 10});
  options.checkpoint_every = 0;
  CHECK(due() == std::vector{10});
}

TEST_CASE("one signal asks for a checkpoint and a stop and a second ends the process") {
  const int number = GENERATE(SIGINT, SIGTERM);
  SampleRun run;
  const auto status_after = [&](const std::vector<std::int64_t>& delays_ms) {
    return Child{[&] {
             const Boundary boundary{run.options};
             for (const std::int64_t delay : delays_ms) {
               std::this_thread::sleep_for(milliseconds{delay});
               std::raise(number);
             }
             const bool last_step_stops =
                 boundary.decide(run.options.recipe.steps).stop_signal != 0;
             const Decision decision = boundary.decide(3);
             return decision.checkpoint && !last_step_stops ? decision.stop_signal : 0;
           }}
        .wait();
  };
  CHECK(status_after({0}) == number);
  CHECK(status_after({0, 0}) == number);
  CHECK(status_after({0, Boundary::echo_ms + 10}) == -number);
  Child after_the_loop{[&] {
    Boundary{run.options}.decide(1);
    return std::raise(number);
  }};
  CHECK(after_the_loop.wait() == -number);
  run.options.checkpoint.clear();
  CHECK(status_after({0}) == -number);
}
