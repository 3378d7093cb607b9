// Ranks of one machine sum each other's values inside a kernel, which signals and waits by itself.
// Then the last rank stops, and the others name it. Start it under torchrun, mpirun or srun.
#include <cstdio>
#include <cuda/atomic>
#include <cuda/std/chrono>
#include <stepgraph/peers.hpp>
#include <stepgraph/ranks.hpp>
#include <stepgraph/stepgraph.hpp>

#include "sample_main.hpp"

namespace sg = stepgraph;

constexpr int most_ranks = 8;
constexpr int width = 32;
// Longer than one rank can fall behind, as it does while it captures.
constexpr int deadline_seconds = 5;

/// The memory of every rank, this one's included.
struct Peers {
  int* values[most_ranks];            ///< Two rows, for odd and for even rounds.
  std::int64_t* signals[most_ranks];  ///< For each sender, the last round that it has reached.
};

using Signal = cuda::atomic_ref<std::int64_t, cuda::thread_scope_system>;

__device__ bool arrives(Signal signal, std::int64_t round) {
  using Clock = cuda::std::chrono::system_clock;
  const auto began = Clock::now();
  while (signal.load(cuda::memory_order_acquire) < round) {
    if (Clock::now() - began > cuda::std::chrono::duration<int>{+deadline_seconds}) return false;
  }
  return true;
}

// A graph freezes its arguments, so the count of rounds lies in device memory. No rank can get two
// rounds ahead of another, so none overwrites a row that is still being read.
__global__ void sum_over_ranks(Peers peers, int rank, int size, std::int64_t* rounds, int* missing,
                               int* sums) {
  if (*missing >= 0) return;  // Or each replay that is already queued would wait again.
  const int i = static_cast<int>(threadIdx.x);
  const std::int64_t round = *rounds + 1;
  const std::int64_t place = round % 2 * width + i;
  peers.values[rank][place] = (rank + 1) * static_cast<int>(round) + i;
  __syncthreads();

  bool is_late = false;
  if (i < size) {
    Signal{peers.signals[i][rank]}.store(round, cuda::memory_order_release);
    is_late = !arrives(Signal{peers.signals[rank][i]}, round);
    if (is_late) atomicMax(missing, i);
  }
  if (__syncthreads_or(is_late) != 0) return;

  int sum = 0;
  for (int peer = 0; peer < size; ++peer) sum += peers.values[peer][place];
  sums[i] = sum;
  if (i == 0) *rounds = round;
}

/// Returns every rank's tensor, in order of rank.
template <class T>
std::vector<sg::Tensor<T>> share(sg::Context& gpu, sg::Communicator& ranks, const sg::Shape& shape,
                                 const sg::Label& label) {
  const auto own = sg::shareable_zeros<T>(gpu, shape, label);
  std::vector<sg::Tensor<T>> all;
  for (const std::string& handle : ranks.gather(sg::export_tensor(gpu, own))) {
    all.push_back(sg::import_tensor<T>(gpu, handle, label));
  }
  ranks.gather("");  // No rank may go on, and perhaps end, before all have imported.
  return all;
}

int count_wrong(sg::Output<int[]>& sums, int size) {
  int wrong = 0;
  for (const auto& [iteration, value] : sums.flush()) {
    const std::int64_t first = (iteration + 1) * size * (size + 1) / 2;
    for (int i = 0; i < width; ++i) wrong += value[i] == first + size * i ? 0 : 1;
  }
  return wrong;
}

void exchange() {
  const sg::World world = sg::World::from_environment();
  if (world.size > most_ranks) throw sg::UsageError{"this sample takes at most 8 ranks"};
  sg::Context gpu{world.device()};
  sg::Communicator ranks{gpu, world};
  const auto values = share<int>(gpu, ranks, {2, width}, {"values", "peers"});
  const auto signals = share<std::int64_t>(gpu, ranks, {world.size}, {"signals", "peers"});
  Peers peers{};
  for (int rank = 0; rank < world.size; ++rank) {
    peers.values[rank] = values[rank].data();
    peers.signals[rank] = signals[rank].data();
  }
  auto rounds = gpu.zeros<std::int64_t>({1}, "rounds");
  auto missing = gpu.full<int>({1}, -1, "missing");
  sg::Output<int[]> sums{gpu, sg::Shape{width}, "sums"};
  sg::Step step{gpu, [&](sg::Frame& f) {
                  f.launch(sum_over_ranks, 1, width, peers, world.rank, world.size, rounds, missing,
                           sums);
                }};
  const auto run = [&](int iterations) {
    for (int i = 0; i < iterations; ++i) step.run();
    const int late = gpu.download(missing)[0];
    if (late < 0) return;
    throw sg::RankError{"rank " + std::to_string(late) + " did not signal round " +
                            std::to_string(gpu.download(rounds)[0] + 1) + " within " +
                            std::to_string(deadline_seconds) + " s",
                        late};
  };

  run(sg::StepOptions{}.warm_up + 1000);
  std::printf("rank %d of %d: %d wrong sums in %d replays\n", world.rank, world.size,
              count_wrong(sums, world.size), static_cast<int>(step.stats().replays));
  try {
    if (world.rank < world.size - 1) run(10);
  } catch (const sg::RankError& error) {
    std::puts(error.what());
  }
  ranks.gather("");  // The last rank waits here: it is alive, so only the kernel can tell.
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Sums over ranks in a kernel, and names a rank that stops.",
                     exchange);
}
