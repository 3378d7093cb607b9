#include <malloc.h>

#include "cuda/handles.hpp"
#include "ranks/channel.hpp"
#include "ranks/grid.hpp"
#include "ranks/nccl.hpp"

namespace {

struct Usage {
  static std::int64_t count_entries(const char* folder) {
    return std::distance(std::filesystem::directory_iterator{folder}, {});
  }

  std::int64_t descriptors = count_entries("/proc/self/fd");
  std::int64_t threads = count_entries("/proc/self/task");
  std::int64_t on_device = -static_cast<std::int64_t>(free_device_bytes());
  std::int64_t on_host = resident_host_bytes();
};

/// The ranks share the GPU, so all of them stand still while each measures.
Usage measure_together(sg::ranks::Channel& barrier) {
  barrier.gather("");
  std::this_thread::sleep_for(sg::Seconds{0.3});  // For threads that have been let go to end.
  malloc_trim(0);
  const Usage usage;
  barrier.gather("");
  return usage;
}

template <class Cycle>
Usage growth_in_twenty(const char* kind, sg::ranks::Channel& barrier, const Cycle& cycle) {
  const Usage before = measure_together(barrier);
  for (int i = 0; i < 20; ++i) cycle();
  const Usage after = measure_together(barrier);
  const Usage growth{after.descriptors - before.descriptors, after.threads - before.threads,
                     after.on_device - before.on_device, after.on_host - before.on_host};
  fmt::print(stderr, "{}: {} descriptors, {} threads, {} KiB on the device, {} KiB on the host\n",
             kind, growth.descriptors, growth.threads, growth.on_device / 1024,
             growth.on_host / 1024);
  return growth;
}

/// The communicators and collectives of `sum_over_grid`, with bare NCCL and CUDA calls.
void cycle_by_hand(sg::ranks::Channel& barrier, int rank, float* pair) {
  namespace nccl = sg::ranks::nccl;
  using Kind = sg::ranks::Collective::Kind;
  const auto connect = [&](int first, int own, int size) {
    return nccl::create(barrier.gather(rank == first ? nccl::make_id() : "").at(first), own, size);
  };
  ncclComm* all = connect(0, rank, 4);
  ncclComm* row = connect(rank / 2 * 2, rank % 2, 2);
  ncclComm* column = connect(rank % 2, rank / 2, 2);
  const sg::cuda::Stream stream = sg::cuda::make_stream();
  const auto queue_all = [&] {
    const auto queue = [&](ncclComm* group, Kind kind, const float* from, float* to) {
      nccl::enqueue(group, {kind, from, to, 1, sg::DType::fp32}, stream.get(), [] {});
    };
    queue(column, Kind::reduce_scatter, pair, pair + rank / 2);
    queue(row, Kind::all_reduce, pair, pair);
    queue(column, Kind::all_gather, pair + rank / 2, pair);
  };
  queue_all();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal) == cudaSuccess);
  queue_all();
  REQUIRE(cudaStreamEndCapture(stream.get(), &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&executable, graph) == cudaSuccess);
  REQUIRE(cudaGraphLaunch(executable, stream.get()) == cudaSuccess);
  REQUIRE(cudaStreamSynchronize(stream.get()) == cudaSuccess);
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
  for (ncclComm* group : {column, row, all}) nccl::destroy(group);
}

}  // namespace

TEST_CASE("rank: cycles", "[.rank]") {
  const sg::World world = sg::World::from_environment();
  sg::ranks::Channel barrier{world, sg::Seconds{60}};
  sg::Context gpu;
  REQUIRE(cudaSetDevice(gpu.device()) == cudaSuccess);
  const auto totals = gpu.zeros<float>({3});
  const auto by_hand = [&] { cycle_by_hand(barrier, world.rank, totals.data()); };
  const auto with_library = [&] {
    Grid grid{gpu};
    sg::fill(gpu, totals, 0);
    sg::Step step{gpu, [&](sg::Frame& f) { sum_over_grid(f, grid, totals); }, strictly()};
    run(step, 5);
    REQUIRE(step.stats().replays == 2);
    REQUIRE(gpu.download(totals) == grid_totals(grid, 5));
  };
  // CUDA, CUPTI and NCCL keep some of what they first take.
  for (int i = 0; i < 7; ++i) with_library();
  const Usage ours = growth_in_twenty("stepgraph", barrier, with_library);
  by_hand();
  const Usage bare = growth_in_twenty("bare NCCL", barrier, by_hand);
  CHECK(ours.descriptors <= 0);
  CHECK(ours.threads <= 0);
  // The driver counts in pages of 2 MiB, for each of the four ranks.
  CHECK(ours.on_device <= bare.on_device + 8 * mebibyte);
  CHECK(ours.on_host <= 32 * mebibyte);
}
TEST_CASE("twenty cycles of create and capture and replay and destroy leak no more than NCCL",
          "[alone]") {
  const std::vector<Outcome> outcomes = run_ranks_of("rank: cycles", 4, 300);
  WARN(outcomes[0].output);
  check_passed(outcomes);
}
