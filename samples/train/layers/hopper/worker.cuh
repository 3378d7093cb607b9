// A thread's part in multiplying and storing a tile.
#pragma once

#include "layers/hopper/ring.cuh"

namespace train::hopper {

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

/// A thread of one of the two teams.
template <class Job>
class Worker {
 public:
  __device__ Worker(const RingOf<Job>& ring, const Job& job) : ring_{ring}, job_{job} {}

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
    // The teams hand each other the tensor cores through barriers 1 and 2.
    if (turn_ > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + turn_ % 2) : "memory");
#pragma unroll 1
    for (unsigned step = first; step < end; ++step) {
      await_phase(ring_.filled(step), step / ring_.stages);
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
        store_global(out + box * 64, words[i]);
        out += (i < 3 ? 4 : half == 0 ? 52 : -76) * columns;
        // Without this, the compiler keeps all eight rows' addresses, and spills.
        asm volatile("" : "+l"(out));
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

  const RingOf<Job>& ring_;
  const Job& job_;
  // The shuffle tells the compiler that a warp's lanes agree.
  int warp_ = static_cast<int>(__shfl_sync(whole_warp, threadIdx.x / warp_threads, 0));
  int turn_ = warp_ / 4 - 2;
  Tile tile_{};
};

}  // namespace train::hopper
