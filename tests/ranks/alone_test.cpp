#include <future>
#include <optional>

#include "ranks/rig.hpp"

TEST_CASE("a fake rank acts as if every rank held its data") {
  sg::Context gpu;
  sg::Communicator ranks{gpu, sg::World::fake(4, 2)};
  const auto whole = gpu.empty<int>({8});
  const auto part = gpu.empty<int>({2});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  sg::iota(f, whole);
                  ranks.overlap(f).all_reduce(whole);
                  ranks.reduce_scatter(f, part, whole);
                  ranks.all_gather(f, whole, part);
                },
                strictly()};
  run(step, 6);
  step.audit();
  CHECK(gpu.download(whole) == std::vector{4, 5, 4, 5, 4, 5, 4, 5});
  CHECK(ranks.gather("x") == std::vector<std::string>(4, "x"));
  CHECK_THROWS_WITH(ranks.all_gather(gpu, whole, whole), mentions("need a tensor of 32"));
  CHECK_THROWS_WITH(ranks.broadcast(gpu, whole, 4), mentions("no rank 4"));

  sg::Step branching{
      gpu, [&](sg::Frame& f) { f.run_if(every(f, 1), [&] { ranks.all_reduce(f, part); }); }};
  CHECK_THROWS_WITH(branching.run(), mentions("cannot be inside a branch"));
}

TEST_CASE("a fake rank has sub-groups and neighbours") {
  sg::Context gpu;
  sg::Communicator ranks{gpu, sg::World::fake(8, 5)};
  sg::Communicator upper{ranks, {7, 6, 5, 4}};
  sg::Communicator pair{upper, {0, 2}};
  CHECK(std::vector{upper.rank(), upper.size(), pair.rank(), pair.size()} ==
        std::vector{2, 4, 1, 2});
  CHECK_THROWS_WITH(sg::Communicator(ranks, {0, 1}), mentions("which it is not in"));

  const auto whole = gpu.empty<int>({4});
  const auto received = gpu.empty<int>({4});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  sg::iota(f, whole);
                  pair.overlap(f).reduce_scatter(whole.slice(2, 4), whole);
                  pair.all_gather(f, whole, whole.slice(2, 4));
                  upper.send_receive(f, whole, 3, received, 1);
                  upper.send(f, whole, 0);
                  upper.receive(f, received, 0);
                },
                strictly()};
  run(step, 6);
  step.audit();
  CHECK(gpu.download(received) == std::vector{2, 3, 2, 3});
  CHECK_THROWS_WITH(pair.all_gather(gpu, whole, whole.slice(0, 2)), mentions("from element 2"));
  CHECK_THROWS_WITH(upper.send(gpu, whole, 4), mentions("has no rank 4"));
  CHECK_THROWS_WITH(upper.receive(gpu, whole, 2), mentions("send to itself only"));
  CHECK_THROWS_WITH(upper.send_receive(gpu, whole, 0, whole, 1), mentions("must not overlap"));
}

TEST_CASE("a collective on a helper thread ties its step to the ranks") {
  sg::Context gpu;
  std::optional<sg::Communicator> ranks{std::in_place, gpu, sg::World::fake(2, 0)};
  const auto values = gpu.zeros<int>({2});
  sg::Step step{
      gpu, [&](sg::Frame& f) {
        sg::iota(f, values);
        std::async(std::launch::async, [&] { ranks.value().all_reduce(f, values); }).get();
      }};
  run(step, 5);
  ranks.reset();
  CHECK_THROWS_WITH(step.run(), mentions("used a Communicator that is gone"));
}
