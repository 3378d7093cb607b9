#include <string>

#include "layers/attention/hopper/barriers.cuh"
#include "layers/attention/hopper/launch.hpp"
#include "layers/attention/paths.hpp"

namespace train::attention::hopper {
namespace {

constexpr int most_heads_in_batch = 32;

void check(int status, const char* action) {
  if (status == 0) return;
  throw sg::CudaError{std::string{"could not "} + action + ": error " + std::to_string(status),
                      status};
}

/// Runs `work` with the queue's device current.
template <class Work>
void on_device(const sg::Queue& q, const Work& work, const char* action) {
  int outer = 0;
  check(cudaGetDevice(&outer), action);
  if (outer != q.device()) check(cudaSetDevice(q.device()), action);
  const cudaError_t status = work();
  if (outer != q.device()) check(cudaSetDevice(outer), action);
  check(status, action);
}

/// Never launched. Its bound tells which of the build's codes the driver chose for a card: even a
/// Hopper may be given another than sm_90a.
__global__ void __launch_bounds__(is_target ? team_threads : warp_threads) probe_kernel() {}

}  // namespace

TilesOf::operator CUtensorMap() const {
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                           cudaEnableDefault),
          "find the encoder of tensor maps");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(tensor.shape()[1]),
                              static_cast<cuuint64_t>(tensor.shape()[0])};
  const cuuint64_t row_bytes = sizes[0] * sizeof(Bf16);
  const cuuint32_t box[] = {head_size, tile_rows};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map{};
  check(encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, tensor.data(), sizes, &row_bytes, box,
               steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a tensor to the copy engine");
  return map;
}

Heads::Heads(const Config& config, std::int64_t tokens)
    : per_sequence{config.heads},
      count{static_cast<int>(tokens / config.context * config.heads)},
      tiles{config.context / tile_rows},
      per_batch{static_cast<int>(blocks_for(count, blocks_for(count, most_heads_in_batch)))} {}

int multiprocessors(const sg::Queue& q) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, q.device()),
        "count the multiprocessors");
  return count;
}

bool takes(const sg::Queue& q, const Config& config) {
  if (config.width != config.heads * head_size) return false;
  if (config.context % (span_tiles * tile_rows) != 0) return false;
  cudaFuncAttributes probe{};
  on_device(q, [&] { return cudaFuncGetAttributes(&probe, probe_kernel); }, "look up a kernel");
  return probe.maxThreadsPerBlock == team_threads;
}

}  // namespace train::attention::hopper
