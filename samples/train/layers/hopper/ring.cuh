// A block's shared memory, and the thread that fills it.
#pragma once

#include <algorithm>

#include "layers/hopper/instructions.cuh"
#include "layers/hopper/job.cuh"

namespace train::hopper {

inline constexpr int team_threads = 128;
inline constexpr int summing_warps = 2 * team_threads / warp_threads;
inline constexpr int box_bytes = 64 * 64 * sizeof(Bf16);
inline constexpr int left_bytes = tile_rows / 64 * box_bytes;
inline constexpr int right_bytes = tile_columns / 64 * box_bytes;
/// A warp's results leave through a tray of 16 by 64, so that its stores are whole cache lines.
inline constexpr int tray_bytes = 16 * 64 * sizeof(Bf16);

/// Steps of the depth are counted over all of the block's tiles, and take the stages in turn.
template <bool KeepsRight>
class Ring {
 public:
  static constexpr int stages = KeepsRight ? 4 : 5;
  static constexpr int right_stages = KeepsRight ? kept_depth / tile_depth : stages;
  static constexpr int operand_bytes = stages * left_bytes + right_stages * right_bytes;
  static constexpr int bytes = operand_bytes + summing_warps * tray_bytes + stages * 16;

  __device__ Ring() {
    alignas(1024) extern __shared__ std::uint8_t memory[];
    base_ = static_cast<SharedAddress>(__cvta_generic_to_shared(memory));
  }

  __device__ SharedAddress left(unsigned step) const { return base_ + step % stages * left_bytes; }
  __device__ SharedAddress right(unsigned step) const {
    return base_ + stages * left_bytes + step % right_stages * right_bytes;
  }
  __device__ SharedAddress tray(int warp) const {
    return base_ + operand_bytes + warp * tray_bytes;
  }
  __device__ SharedAddress filled(unsigned step) const {
    return tray(summing_warps) + step % stages * 16;
  }
  __device__ SharedAddress drained(unsigned step) const { return filled(step) + 8; }

 private:
  SharedAddress base_;
};

inline constexpr int shared_bytes = std::max(Ring<false>::bytes, Ring<true>::bytes);

template <class Job>
using RingOf = Ring<Job::keeps_right>;

/// Where the box lies that starts at `first` of an operand's rows or columns.
template <Way OperandWay>
__device__ Corner corner(int first, int depth) {
  return OperandWay == Way::along ? Corner{first, depth} : Corner{depth, first};
}

template <class Job>
__device__ void feed(const RingOf<Job>& ring, const Job& job) {
  unsigned step = 0;
  for (int turn = 0; pair_number(turn) < job.pairs(); ++turn) {
    const Tile tile = job.tile(pair_number(turn));
    const bool needs_right = !Job::keeps_right || turn == 0;
    for (int i = 0; i < job.depth_steps(); ++i, ++step) {
      const int depth = job.depth(tile, i);
      await_phase(ring.drained(step), step / ring.stages + 1);
      arrive_expecting(ring.filled(step), left_bytes + (needs_right ? right_bytes : 0));
      load_box_for_both(ring.left(step) + side() * box_bytes, job.left(tile),
                        corner<Job::left_way>(tile.row + side() * 64, depth), ring.filled(step));
      for (int box = 0; needs_right && box < tile_columns / 64; ++box) {
        load_box(ring.right(step) + box * box_bytes, job.right(tile),
                 corner<Job::right_way>(tile.column + box * 64, depth), ring.filled(step));
      }
    }
  }
}

}  // namespace train::hopper
