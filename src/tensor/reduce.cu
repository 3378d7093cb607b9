#include <cub/device/device_reduce.cuh>
#include <cuda/std/functional>
#include <limits>
#include <utility>

#include "stepgraph/error.hpp"
#include "stepgraph/ops.hpp"
#include "tensor/dispatch.cuh"
#include "tensor/internals.hpp"
#include "tensor/scratch.cuh"

namespace stepgraph::detail {
namespace {

struct Widen {
  template <class T>
  __device__ Wide<T> operator()(T value) const {
    return convert<Wide<T>>(value);
  }
};

struct Square {
  template <class T>
  __device__ float operator()(T value) const {
    return convert<float>(value) * convert<float>(value);
  }
};

struct IsFinite {
  template <class T>
  __device__ std::int32_t operator()(T value) const {
    return isfinite(convert<float>(value)) ? 1 : 0;
  }
};

struct MaxOrNan {
  template <class T>
  __device__ T operator()(T a, T b) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (isnan(a)) return a;
    }
    return a > b ? a : b;
  }
};

/// A float that keeps the square root of what it is given.
struct Root {
  __device__ void operator=(float square) { value = sqrtf(square); }

  float value;
};

// CUB's kernels must get no struct with padding, whose stale bytes would look like a changing value
// to validation. Hence Root in place of an iterator, and a 32-bit count wherever that is enough.
template <class T>
void reduce_elements(Queue& queue, const AnyTensor& to, const Tensor<T>& from, Reduction kind) {
  using Limits = std::numeric_limits<Wide<T>>;
  const auto run = [&](auto map, auto combine, auto identity, auto output) {
    run_cub(queue, {from}, {to}, [&](void* scratch, std::size_t& bytes, cudaStream_t stream) {
      const T* elements = from.data();
      auto* result = static_cast<decltype(identity)*>(to.data());
      const auto over = [&](auto count) {
        return cub::DeviceReduce::TransformReduce(scratch, bytes, elements, output(result), count,
                                                  combine, map, identity, stream);
      };
      const std::int64_t count = from.size();
      return std::in_range<int>(count) ? over(static_cast<int>(count)) : over(count);
    });
  };
  const auto plain = [](auto* result) { return result; };
  const auto rooted = [](float* result) { return reinterpret_cast<Root*>(result); };
  const Wide<T> lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  switch (kind) {
    case Reduction::sum: return run(Widen{}, ::cuda::std::plus<>{}, Wide<T>{0}, plain);
    case Reduction::max: return run(Widen{}, MaxOrNan{}, lowest, plain);
    case Reduction::norm: return run(Square{}, ::cuda::std::plus<>{}, 0.F, rooted);
    case Reduction::all_finite: return run(IsFinite{}, ::cuda::std::bit_and<>{}, 1, plain);
  }
}

}  // namespace

void reduce(Queue& queue, const AnyTensor& to, const AnyTensor& from, Reduction reduction) {
  if (reduction == Reduction::max && from.size() == 0) {
    throw UsageError{TensorInternals::storage(from).describe() + " has no elements, so no maximum"};
  }
  dispatch(from.dtype(),
           [&]<class T>(T) { reduce_elements(queue, to, Tensor<T>{from}, reduction); });
}

}  // namespace stepgraph::detail
