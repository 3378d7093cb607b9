// A bf16 matrix product for Hopper, to which a layer adds what happens to the sums.
//
// A block stays for many tiles. One thread feeds a ring of stages through the copy engine. Two
// teams of four warps take the tiles in turn, so one team's epilogue runs while the other has the
// tensor cores. That is what makes an epilogue with much arithmetic or traffic nearly free.
#pragma once

#include "layers/common.cuh"
#include "layers/hopper/boxes.hpp"
#include "layers/hopper/instructions.cuh"
#include "layers/hopper/tiling.hpp"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define TRAIN_PRODUCT_KERNEL \
  __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(hopper::threads, 1)
#else
#define TRAIN_PRODUCT_KERNEL __global__ void
#endif
#define TRAIN_MAP const __grid_constant__ CUtensorMap

namespace train::hopper {

inline constexpr int team_threads = 128;
inline constexpr int threads = 3 * team_threads;
inline constexpr int summing_warps = 2 * team_threads / warp_threads;
inline constexpr int stages = 5;
inline constexpr int box_bytes = 64 * 64 * sizeof(Bf16);
inline constexpr int stage_bytes = (tile_rows + tile_columns) / 64 * box_bytes;
/// A warp's results leave through a tray of 16 by 64, so that its stores are whole cache lines.
inline constexpr int tray_bytes = 16 * 64 * sizeof(Bf16);
inline constexpr int shared_bytes =
    stages * stage_bytes + summing_warps * tray_bytes + 2 * stages * 8;

/// A warp has 16 rows in each half of a tile, in 12 pieces of 16 by 16. A lane has eight sums of
/// each piece: see `Worker::row` and `Worker::column`.
inline constexpr int pieces = tile_columns / 16;
using Sums = float[2][pieces][8];

__device__ inline int column_in_tile(int piece, int i) {
  return piece * 16 + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
}

/// A lane's part of a piece, as four pairs of bf16.
__device__ inline uint4 rounded(const float (&sums)[8]) {
  return {bf16_pair(sums[0], sums[1]), bf16_pair(sums[2], sums[3]), bf16_pair(sums[4], sums[5]),
          bf16_pair(sums[6], sums[7])};
}

/// Sets each sum to `value(half, piece, i)`.
template <class Value>
__device__ void fill(Sums& sums, const Value& value) {
#pragma unroll
  for (int n = 0; n < 2 * pieces * 8; ++n) {
    sums[n / 8 % 2][n / 16][n % 8] = value(n / 8 % 2, n / 16, n % 8);
  }
}

struct Tile {
  int row = 0;
  int column = 0;
  int product = 0;  ///< Of those in one launch.
  int split = 0;    ///< Which part of the depth.
};

/// Which of its cluster's two blocks this is.
__device__ inline int side() { return static_cast<int>(blockIdx.x % 2); }

__device__ inline Tile tile_of(const Tiling& tiling, int number) {
  if (tiling.sweep == Sweep::backwards) number = tiling.pairs() - 1 - number;
  const int band_size = tiling.band_tiles * tiling.column_pairs;
  const int first_row = number / band_size * tiling.band_tiles;
  const int rows = min(tiling.band_tiles, tiling.row_tiles - first_row);
  const int place = number % band_size;
  return {(first_row + place % rows) * tile_rows, (place / rows * 2 + side()) * tile_columns};
}

/// The usual job of a kernel: tokens times one weight. Another kind of job has the same members.
template <Way WeightWay>
struct OneProduct {
  static constexpr Way left_way = Way::along;
  static constexpr Way right_way = WeightWay;

  __device__ int depth_steps() const { return tiling.depth_steps; }
  __device__ int pairs() const { return tiling.pairs(); }
  __device__ Tile tile(int number) const { return tile_of(tiling, number); }
  __device__ const CUtensorMap& left(const Tile&) const { return in; }
  __device__ const CUtensorMap& right(const Tile&) const { return weight; }

  const CUtensorMap& in;
  const CUtensorMap& weight;
  const Tiling& tiling;
};

/// The number of the pair of tiles that this cluster takes in a turn.
__device__ inline int pair_number(int turn) { return blockIdx.x / 2 + turn * (gridDim.x / 2); }

/// The block's shared memory.
class Ring {
 public:
  __device__ Ring() {
    alignas(1024) extern __shared__ std::uint8_t memory[];
    base_ = static_cast<SharedAddress>(__cvta_generic_to_shared(memory));
  }

  /// Steps are counted over all of the block's tiles.
  __device__ SharedAddress left(unsigned step) const { return base_ + step % stages * stage_bytes; }
  __device__ SharedAddress right(unsigned step) const { return left(step) + 2 * box_bytes; }
  __device__ SharedAddress tray(int warp) const {
    return base_ + stages * stage_bytes + warp * tray_bytes;
  }
  __device__ SharedAddress filled(unsigned step) const {
    return tray(summing_warps) + step % stages * 16;
  }
  __device__ SharedAddress drained(unsigned step) const { return filled(step) + 8; }

 private:
  SharedAddress base_;
};

/// Where the box lies that starts at `first` of an operand's rows or columns.
template <Way OperandWay>
__device__ Corner corner(int first, int depth) {
  return OperandWay == Way::along ? Corner{first, depth} : Corner{depth, first};
}

template <class Job>
__device__ void feed(const Ring& ring, const Job& job) {
  unsigned step = 0;
  for (int turn = 0; pair_number(turn) < job.pairs(); ++turn) {
    const Tile tile = job.tile(pair_number(turn));
    for (int i = 0; i < job.depth_steps(); ++i, ++step) {
      const int depth = (tile.split * job.depth_steps() + i) * tile_depth;
      await_phase(ring.drained(step), step / stages + 1);
      arrive_expecting(ring.filled(step), stage_bytes);
      load_box_for_both(ring.left(step) + side() * box_bytes, job.left(tile),
                        corner<Job::left_way>(tile.row + side() * 64, depth), ring.filled(step));
      for (int box = 0; box < tile_columns / 64; ++box) {
        load_box(ring.right(step) + box * box_bytes, job.right(tile),
                 corner<Job::right_way>(tile.column + box * 64, depth), ring.filled(step));
      }
    }
  }
}

/// A thread of one of the two teams.
template <class Job>
class Worker {
 public:
  __device__ Worker(const Ring& ring, const Job& job) : ring_{ring}, job_{job} {}

  /// Goes to the team's next tile, if there is one.
  __device__ bool next() {
    turn_ += 2;
    if (pair_number(turn_) >= job_.pairs()) return false;
    tile_ = job_.tile(pair_number(turn_));
    return true;
  }

  __device__ const Tile& tile() const { return tile_; }
  /// Of the eight in both teams.
  __device__ int warp() const { return warp_; }
  static __device__ int lane() { return static_cast<int>(threadIdx.x % warp_threads); }
  /// Where `sums[half][piece][i]` belongs in the result.
  __device__ int row(int half, int i) const { return first_row(half) + lane() / 4 + i / 2 % 2 * 8; }
  __device__ int column(int piece, int i) const { return tile_.column + column_in_tile(piece, i); }

  /// Sets each sum to its column's element.
  __device__ void start_from(Sums& sums, const Bf16* bias) const {
    const auto* pairs = reinterpret_cast<const unsigned*>(bias + column(0, 0));
    fill(sums, [&](int, int piece, int i) { return half_of(pairs[piece * 8 + i / 4 * 4], i % 2); });
  }

  /// Adds the tile's product to what `sums` holds.
  __device__ void multiply(Sums& sums) const {
    constexpr bool left_across = Job::left_way == Way::across;
    constexpr bool right_across = Job::right_way == Way::across;
    // Descriptors count in 16 bytes. These are the strides for 16 of the depth.
    constexpr int left_stride = left_across ? 128 : 2;
    constexpr int right_stride = right_across ? 128 : 2;
    const unsigned first = turn_ * job_.depth_steps();
    const unsigned end = first + job_.depth_steps();
    for (auto& half : sums) pin(half);
    if (turn_ > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + turn_ % 2) : "memory");
#pragma unroll 1
    for (unsigned step = first; step < end; ++step) {
      await_phase(ring_.filled(step), step / stages);
      const std::uint64_t left = describe(ring_.left(step));
      const std::uint64_t right = describe(ring_.right(step));
      begin_products();
#pragma unroll
      for (int k = 0; k < tile_depth / 16; ++k) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          add_product<left_across, right_across>(
              sums[half], left + half * box_bytes / 16 + k * left_stride, right + k * right_stride);
        }
      }
      end_products();
      await_products<1>();
      if (step > first) release(step - 1);
    }
    if (pair_number(turn_ + 1) < job_.pairs()) {
      asm volatile("bar.arrive %0, 256;" ::"r"(2 - turn_ % 2) : "memory");
    }
    await_products<0>();
    release(end - 1);
    for (auto& half : sums) pin(half);
  }

  /// Rounds and stores the tile. `finish(half, piece)` may change each piece just before.
  template <class Finish>
  __device__ void store(Sums& sums, Bf16* out, const Finish& finish) const {
    const auto in_tray = [&](int row, int word) {
      return ring_.tray(warp_) + row * 128 + (word ^ row % 8) * 16;
    };
    const std::ptrdiff_t columns = job_.tiling.columns();
    out += columns * (first_row(0) + lane() / 8) + tile_.column + lane() % 8 * 8;
#pragma unroll
    for (int n = 0; n < 2 * tile_columns / 64; ++n) {
      const int box = n / 2;
      const int half = n % 2;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        finish(half, box * 4 + i);
        store_matrices(in_tray(lane() % 16, 2 * i + lane() / 16), rounded(sums[half][box * 4 + i]));
      }
      __syncwarp();
      uint4 words[4];
      for (int i = 0; i < 4; ++i) words[i] = load_shared(in_tray(4 * i + lane() / 8, lane() % 8));
      for (int i = 0; i < 4; ++i) {
        __stwb(reinterpret_cast<uint4*>(out + box * 64), words[i]);
        out += (i < 3 ? 4 : half == 0 ? 52 : -76) * columns;
        asm volatile(""
                     : "+l"(out));  // Or the compiler keeps all eight rows' addresses, and spills.
      }
      __syncwarp();
    }
  }

 private:
  __device__ int first_row(int half) const { return tile_.row + half * 64 + warp_ % 4 * 16; }
  /// Either block's loads write to both, so both must hear.
  __device__ void release(unsigned step) const {
    if (lane() < 2) arrive_in_block(ring_.drained(step), lane());
  }

  const Ring& ring_;
  const Job& job_;
  // The shuffle tells the compiler that a warp's lanes agree.
  int warp_ = static_cast<int>(__shfl_sync(whole_warp, threadIdx.x / warp_threads, 0));
  int turn_ = warp_ / 4 - 2;
  Tile tile_{};
};

/// The whole of a kernel. Each thread of the two teams runs `work(worker)`.
template <class Job, class Work>
__device__ void run([[maybe_unused]] sg::EarlyStart start, [[maybe_unused]] const Job& job,
                    [[maybe_unused]] const Work& work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const Ring ring;
  if (threadIdx.x < stages) {
    make_barrier(ring.filled(threadIdx.x), 1);
    make_barrier(ring.drained(threadIdx.x), 2 * team_threads / warp_threads);
    publish_barriers();
  }
  __syncthreads();
  meet_cluster();
  start.wait();
  if (threadIdx.x >= 2 * team_threads) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 2 * team_threads) feed(ring, job);
    __syncwarp();
    meet_cluster();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    Worker<Job> worker{ring, job};
    work(worker);
    meet_cluster();  // The other block may still be signalling this one.
  }
#endif
}

template <class Kernel, class... Args>
void launch_pairs(sg::Queue& q, Kernel kernel, int pairs, const Args&... args) {
  q.call({}, {}, [&](cudaStream_t) {  // The call makes the queue's device the current one.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  });
  q.launch(kernel, 2 * pairs, threads, sg::SharedBytes{shared_bytes}, args...);
}

/// How a product's tiles are dealt. See `Tiling`.
struct Deal {
  int pairs;
  int band_tiles = 1;
  Sweep sweep = Sweep::forwards;
};

/// Launches `kernel(start, out, in, its map, weight, its map, tiling, args...)`.
template <class Kernel, class... Args>
void launch(sg::Queue& q, Kernel kernel, const Deal& deal, const Halves& out, const Halves& in,
            const Halves& weight, const Args&... args) {
  const Tiling tiling{static_cast<int>(out.shape()[0] / tile_rows),
                      static_cast<int>(out.shape()[1] / pair_columns),
                      static_cast<int>(in.shape()[1] / tile_depth), deal.band_tiles, deal.sweep};
  launch_pairs(q, kernel, deal.pairs, out, in, Boxes{in}, weight, Boxes{weight}, tiling, args...);
}

}  // namespace train::hopper
