#include <optional>

#include "ranks/channel.hpp"
#include "ranks/nccl.hpp"
#include "ranks/rig.hpp"

#ifdef STEPGRAPH_HAS_NCCL
#include <nccl.h>
#endif

namespace {

/// Ends with `ranks` destroyed before the step whose graph uses it.
void use_every_collective(sg::Context& gpu, std::optional<sg::Communicator>& holder) {
  sg::Communicator& ranks = holder.value();  // NOLINT(bugprone-unchecked-optional-access)
  const auto own = static_cast<float>(ranks.rank() + 1);
  const auto total = gpu.zeros<float>({1});
  const auto whole = gpu.zeros<float>({2});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  const auto grad = f.full<float>({1}, own);
                  sg::Overlap overlap = ranks.overlap(f);
                  overlap.all_reduce(grad);
                  for (int i = 0; i < 8; ++i) f.zeros<float>({mebibyte / 4});
                  overlap.join();
                  f.launch(kernel::add_scaled, 1, 1, total, grad, nullptr);

                  const auto part = f.empty<float>({1});
                  ranks.reduce_scatter(f, part, f.constant({own, 10 * own}), sg::Reduce::max);
                  ranks.all_gather(f, whole, part);
                  for (int i = 0; i < 8; ++i) f.zeros<float>({mebibyte / 4});
                },
                strictly()};
  run(step, 6);
  step.audit();
  CHECK(step.stats().arena_bytes < 2 * mebibyte);  // Collectives do not hold up reuse.
  for (const std::string& tag : gpu.tags()) gpu.pause(tag);
  for (const std::string& tag : gpu.tags()) gpu.resume(tag);
  run(step, 2);
  step.verify();
  CHECK(step.stats().replays == 5);
  CHECK(scalar(gpu, total) == 27);
  CHECK(gpu.download(whole) == std::vector{2.F, 20.F});

  sg::fill(gpu, total, own);
  ranks.broadcast(gpu, total, 1);
  CHECK(scalar(gpu, total) == 2);
  step.run();
  holder.reset();
  CHECK_THROWS_WITH(step.run(), mentions("a Communicator that is gone"));
  CHECK(scalar(gpu, total) == 5);
}

}  // namespace

TEST_CASE("rank: own communicator", "[.rank]") {
  sg::Context gpu;
  std::optional<sg::Communicator> ranks{std::in_place, gpu, sg::World::from_environment()};
  use_every_collective(gpu, ranks);
}
TEST_CASE("two ranks replay every collective across a pause") {
  check_both_pass("rank: own communicator");
}

TEST_CASE("rank: borrowed communicator", "[.rank]") {
  namespace nccl = sg::ranks::nccl;
  const sg::World world = sg::World::from_environment();
  sg::Context gpu;
  REQUIRE(cudaSetDevice(0) == cudaSuccess);
  const std::string id = sg::ranks::Channel{world, sg::Seconds{30}}
                             .gather(world.rank == 0 ? nccl::make_id() : "")
                             .at(0);
  ncclComm* own = nccl::create(id, world.rank, world.size);
  std::optional<sg::Communicator> ranks{std::in_place, gpu, own};
  use_every_collective(gpu, ranks);
  REQUIRE(own != nullptr);
  nccl::destroy(own);  // It would hang if the step still had its graph.
}
TEST_CASE("two ranks bring their own communicator") {
  check_both_pass("rank: borrowed communicator");
}

#ifdef STEPGRAPH_HAS_NCCL
// NCCL then starts, and launches each collective, on threads of its own.
TEST_CASE("rank: non-blocking communicator", "[.rank]") {
  CHECK(std::getenv("NCCL_GRAPH_REGISTER") != nullptr);  // Before NCCL could have read it.
  setenv("NCCL_COMM_BLOCKING", "0", 1);                  // For the sub-group.
  namespace nccl = sg::ranks::nccl;
  const sg::World world = sg::World::from_environment();
  sg::Context gpu;
  REQUIRE(cudaSetDevice(0) == cudaSuccess);
  const std::string id = sg::ranks::Channel{world, sg::Seconds{30}}
                             .gather(world.rank == 0 ? nccl::make_id() : "")
                             .at(0);
  ncclUniqueId bytes{};
  id.copy(bytes.internal, sizeof bytes.internal);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm* own = nullptr;
  const ncclResult_t status = ncclCommInitRankConfig(&own, world.size, bytes, world.rank, &config);
  CAPTURE(status);
  REQUIRE((status == ncclInProgress || status == ncclSuccess));
  std::optional<sg::Communicator> ranks{std::in_place, gpu, own};
  {
    sg::Communicator reversed{ranks.value(), {1, 0}};
    const auto sent = gpu.zeros<int>({1});
    const auto received = gpu.zeros<int>({1});
    sg::fill(gpu, sent, world.rank + 1);
    reversed.send_receive(gpu, sent, world.rank, received, world.rank);
    CHECK(scalar(gpu, received) == 2 - world.rank);
  }
  use_every_collective(gpu, ranks);
  REQUIRE(own != nullptr);
  nccl::destroy(own);
}
TEST_CASE("two ranks bring a non-blocking communicator that is not ready yet") {
  check_both_pass("rank: non-blocking communicator");
}
#endif

// Ranks may keep different orders. Here one may never race, so its graph meets both of the other's.
TEST_CASE("rank: race", "[.rank]") {
  sg::Context gpu;
  sg::Communicator ranks{gpu, sg::World::from_environment()};
  for (const bool do_both_race : {true, false}) {
    const auto rows = gpu.zeros<float>({2, 1});
    const auto total = gpu.zeros<float>({1});
    sg::StepOptions options = strictly();
    options.reordering.enabled = true;
    options.reordering.keeps_faster = ranks.rank() == 0 || do_both_race;
    const auto body = [&](sg::Frame& f) {
      const auto grad = f.full<float>({1}, static_cast<float>(ranks.rank() + 1));
      for (int i = 0; i < 2; ++i) f.launch(kernel::add, 1, 1, rows[i], 1.F);
      ranks.all_reduce(f, grad);
      f.launch(kernel::add_scaled, 1, 1, total, grad, nullptr);
    };
    sg::Step step{gpu, body, options};
    run(step, 40);
    gpu.synchronize();
    CHECK(step.stats().kept != sg::GraphOrder::undecided);
    step.audit();
    step.verify();
    run(step, 4);
    CHECK(scalar(gpu, total) == 135);
  }
}
TEST_CASE("two ranks stay in step while their graphs race") { check_both_pass("rank: race"); }

TEST_CASE("the sample of ranks runs alone and as two") {
  CHECK(run_command(program("sample-ranks")).output == "rank 0 of 1: w = 1.00\n");
  for (const Outcome& outcome : run_two_ranks(program("sample-ranks"))) {
    CHECK(outcome.exit_code == 0);
    CHECK_THAT(outcome.output, mentions("of 2: w = 1.50") && !mentions("warning"));
  }
}
