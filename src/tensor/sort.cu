#include <cub/device/device_radix_sort.cuh>
#include <limits>

#include "stepgraph/error.hpp"
#include "stepgraph/ops.hpp"
#include "tensor/dispatch.cuh"
#include "tensor/scratch.cuh"

namespace stepgraph::detail {

void sort(Queue& queue, const AnyTensor& values, const Tensor<std::int32_t>& indices,
          const AnyTensor& from) {
  if (from.size() > std::numeric_limits<std::int32_t>::max()) {
    throw UsageError{"cannot sort 2^31 elements or more"};
  }
  const auto count = static_cast<int>(from.size());
  const auto positions = queue.empty<std::int32_t>({count}, "sort scratch");
  stepgraph::iota(queue, positions);
  dispatch(from.dtype(), [&]<class T>(T) {
    run_cub(queue, {from, positions}, {values, indices},
            [&](void* scratch, std::size_t& bytes, cudaStream_t stream) {
              return cub::DeviceRadixSort::SortPairs(
                  scratch, bytes, static_cast<const T*>(from.data()),
                  static_cast<T*>(values.data()), positions.data(), indices.data(), count, 0,
                  sizeof(T) * 8, stream);
            });
  });
}

}  // namespace stepgraph::detail
