#include "layers/hopper/tiling.hpp"

#include <map>
#include <mutex>

#include "layers/hopper/product.cuh"

namespace train::hopper {
namespace {

/// Has a product's needs. Its bound on threads tells the host which code the card would run.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__global__ void __launch_bounds__(threads, 1) probe() {}
#else
__global__ void __launch_bounds__(warp_threads) probe() {}
#endif

int count_resident_pairs() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, probe));
  if (attributes.maxThreadsPerBlock != threads) return 0;
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t launch{2, threads, shared_bytes, nullptr, &cluster, 1};
  int pairs = 0;
  check(cudaOccupancyMaxActiveClusters(&pairs, probe, &launch));
  return pairs;
}

}  // namespace

int resident_pairs(sg::Queue& q) {
  static std::mutex mutex;
  static std::map<int, int> of_device;
  const std::lock_guard lock{mutex};
  if (!of_device.contains(q.device())) {
    q.call({}, {}, [&](cudaStream_t) { of_device[q.device()] = count_resident_pairs(); });
  }
  return of_device[q.device()];
}

bool takes(sg::Queue& q, std::int64_t rows, std::int64_t columns, std::int64_t depth) {
  return rows % tile_rows == 0 && columns % pair_columns == 0 && depth % tile_depth == 0 &&
         resident_pairs(q) > 0;
}

}  // namespace train::hopper
