// How the portable kernels take any context and head size. Tiles in shared memory are whole, and
// hold zeros past the end of a sequence or a head. Those add nothing to any product.
#pragma once

#include "layers/attention/tiles.cuh"
#include "layers/shared_memory.hpp"

namespace train::attention::portable {

/// Where this block's head lies. The grid is (heads, sequences, tiles), so the tiles with the most
/// work can start first.
struct Extent {
  using PlainArgument = void;

  explicit Extent(const Config& config)
      : context{config.context}, size{config.width / config.heads} {}

  __device__ int width() const { return gridDim.x * size; }
  __device__ float scale() const { return rsqrtf(static_cast<float>(size)); }
  __device__ bool has(int tile, int row, int column = 0) const {
    return tile * tile_rows + row < context && column < size;
  }
  /// The start of a tile in a tensor with `parts` widths to a row, such as the 3 of qkv.
  __device__ std::size_t at(int tile, int parts, int part) const {
    const std::size_t token = std::size_t{blockIdx.y} * context + tile * tile_rows;
    return (token * parts + part) * width() + blockIdx.x * size;
  }
  /// The start of a tile in a tensor with one float for each query.
  __device__ std::size_t stats_at(int tile) const {
    return std::size_t{head_number()} * context + tile * tile_rows;
  }

  /// Starts to copy a tile. `finish_loads` waits for it.
  template <int D>
  __device__ void load(Tile<D>& to, const Bf16* from, int tile, int parts, int part = 0) const {
    from += at(tile, parts, part);
#pragma unroll
    for (int pass = 0; pass < tile_rows * D / 8 / threads; ++pass) {
      const int row = (pass * threads + threadIdx.x) / (D / 8);
      const int column = threadIdx.x % (D / 8) * 8;
      if (has(tile, row, column)) {
        __pipeline_memcpy_async(&to.rows[row][column], from + row * parts * width() + column, 16);
      } else {
        *reinterpret_cast<uint4*>(&to.rows[row][column]) = {};
      }
    }
  }

  /// Goes through this warp's rows of `staging`, so that the stores are 16 bytes wide.
  template <int D>
  __device__ void store(Bf16* to, int tile, int parts, int part, const Sums<D>& sums,
                        Tile<D>& staging) const {
    Sums<D>::each([&](int j, int e, int half, int column) {
      if (e % 2 != 0) return;
      *reinterpret_cast<unsigned*>(&staging.rows[own_row(half)][column]) =
          bf16_pair(sums.values[j][e], sums.values[j][e + 1]);
    });
    __syncwarp();
    to += at(tile, parts, part);
#pragma unroll
    for (int pass = 0; pass < 16 * D / 8 / warp_threads; ++pass) {
      const int row = warp_row() + (pass * warp_threads + lane()) / (D / 8);
      const int column = lane() % (D / 8) * 8;
      if (!has(tile, row, column)) continue;
      *reinterpret_cast<uint4*>(to + row * parts * width() + column) =
          *reinterpret_cast<const uint4*>(&staging.rows[row][column]);
    }
    __syncwarp();
  }

  /// With queries in rows. Element `query * context + key` of the mask belongs to each score.
  __device__ void drop(Scores& scores, const DropoutMask& mask, int query_tile,
                       int key_tile) const {
    if (!mask.is_on()) return;
    Scores::each([&](int j, int e, int half, int column) {
      const unsigned query = query_tile * tile_rows + own_row(half);
      scores.values[j][e] *= mask.factor(query * context + key_tile * tile_rows + column);
    });
  }

  int context;
  int size;
};

/// A block's own tile, and two each of the two kinds that stream past it.
template <int D>
struct Tiles {
  static __device__ Tiles& shared() {
    extern __shared__ uint4 portable_tiles[];
    return *reinterpret_cast<Tiles*>(portable_tiles);
  }

  Tile<D> own;
  Tile<D> first[2];
  Tile<D> second[2];
};

/// Launches `kernel_for(D)(start, extent, args...)` for the least `D` that holds a head.
template <class KernelFor, class... Args>
void launch(sg::Queue& q, const Config& config, std::int64_t tokens, const KernelFor& kernel_for,
            const Args&... args) {
  const dim3 grid{static_cast<unsigned>(config.heads),
                  static_cast<unsigned>(tokens / config.context),
                  blocks_for(config.context, tile_rows)};
  const Extent extent{config};
  const auto launch_at = [&](auto size) {
    const auto kernel = kernel_for(size);
    q.launch(kernel, grid, threads, reserve_shared(q, kernel, sizeof(Tiles<size.value>)), extent,
             args...);
  };
  if (extent.size <= 32) return launch_at(std::integral_constant<int, 32>{});
  if (extent.size <= 64) return launch_at(std::integral_constant<int, 64>{});
  launch_at(std::integral_constant<int, Config::largest_head>{});
}

}  // namespace train::attention::portable
