// cub::DeviceScan adds floats in an order that depends on timing, so a replay would not match the
// eager step bit for bit. This scans fixed tiles with cub::BlockScan, and then the tiles' totals.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "stepgraph/ops.hpp"
#include "tensor/dispatch.cuh"

namespace stepgraph::detail {
namespace {

constexpr int threads = 256;
constexpr int items = 8;
constexpr std::int64_t tile = threads * items;

__device__ std::int64_t first_item() { return blockIdx.x * tile + threadIdx.x * items; }

template <class T>
__device__ void load_items(Wide<T> (&values)[items], const T* from, std::int64_t count) {
  for (int i = 0; i < items; ++i) {
    values[i] = first_item() + i < count ? convert<Wide<T>>(from[first_item() + i]) : 0;
  }
}

template <class T>
__global__ void sum_tiles(Wide<T>* totals, const T* from, std::int64_t count) {
  using Reduce = cub::BlockReduce<Wide<T>, threads>;
  __shared__ typename Reduce::TempStorage shared;
  Wide<T> values[items];
  load_items(values, from, count);
  const Wide<T> total = Reduce{shared}.Sum(values);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

template <class T>
__global__ void scan_tiles(Wide<T>* to, const T* from, const Wide<T>* before, std::int64_t count,
                           Scan kind) {
  using BlockScan = cub::BlockScan<Wide<T>, threads>;
  __shared__ typename BlockScan::TempStorage shared;
  Wide<T> values[items];
  load_items(values, from, count);
  if (kind == Scan::inclusive) {
    BlockScan{shared}.InclusiveSum(values, values);
  } else {
    BlockScan{shared}.ExclusiveSum(values, values);
  }
  const Wide<T> offset = before != nullptr ? before[blockIdx.x] : 0;
  for (int i = 0; i < items; ++i) {
    if (first_item() + i < count) to[first_item() + i] = offset + values[i];
  }
}

}  // namespace

void scan(Queue& queue, const AnyTensor& to, const AnyTensor& from, Scan kind) {
  dispatch(from.dtype(), [&]<class T>(T) {
    const Tensor<T> elements{from};
    const auto tiles = static_cast<unsigned>((from.size() + tile - 1) / tile);
    if (tiles == 0) return;
    Tensor<Wide<T>> before;
    if (tiles > 1) {
      const auto totals = queue.empty<Wide<T>>({tiles}, "scan scratch");
      queue.launch(sum_tiles<T>, tiles, threads, totals, elements, from.size());
      before = stepgraph::scan(queue, totals, Scan::exclusive);
    }
    queue.launch(scan_tiles<T>, tiles, threads, Tensor<Wide<T>>{to}, elements, before, from.size(),
                 kind);
  });
}

}  // namespace stepgraph::detail
