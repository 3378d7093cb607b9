// From a DType at run time to code for that element type.
#pragma once

#include <algorithm>

#include "stepgraph/tensor.hpp"

namespace stepgraph::detail {

/// Calls `work(T{})` for the element type `T`.
template <class Work>
void dispatch(DType dtype, const Work& work) {
  switch (dtype) {
    case DType::fp32: return work(float{});
    case DType::bf16: return work(Bf16{});
    case DType::fp16: return work(Fp16{});
    case DType::int32: return work(std::int32_t{});
    case DType::int64: return work(std::int64_t{});
    case DType::byte: return work(std::uint8_t{});
  }
}

/// Goes through `Wide`, because the 16-bit types do not convert to everything.
template <class To, class From>
__host__ __device__ To convert(From value) {
  return static_cast<To>(static_cast<Wide<To>>(static_cast<Wide<From>>(value)));
}

}  // namespace stepgraph::detail
