// The element types of tensors.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace stepgraph {

/// CUDA's bfloat16: the range of `float`, with 8 significant bits.
using Bf16 = __nv_bfloat16;
/// CUDA's IEEE half precision.
using Fp16 = __half;

/// An element type at run time. `fp32`, `bf16`, `fp16`, `int32`, `int64` and `byte` stand for
/// `float`, `Bf16`, `Fp16`, `int32_t`, `int64_t` and `uint8_t`.
enum class DType { fp32, bf16, fp16, int32, int64, byte };

/// Whether a Tensor can hold `T`. Ports can also carry other trivially copyable types.
template <class T>
inline constexpr bool is_tensor_element =
    std::is_same_v<T, float> || std::is_same_v<T, Bf16> || std::is_same_v<T, Fp16> ||
    std::is_same_v<T, std::int32_t> || std::is_same_v<T, std::int64_t> ||
    std::is_same_v<T, std::uint8_t>;

/// The DType that stands for `T`. A type that no tensor holds fails to compile.
template <class T>
constexpr DType dtype_of() {
  static_assert(is_tensor_element<T>,
                "a tensor holds float, Bf16, Fp16, int32_t, int64_t or uint8_t");
  if constexpr (std::is_same_v<T, float>) {
    return DType::fp32;
  } else if constexpr (std::is_same_v<T, Bf16>) {
    return DType::bf16;
  } else if constexpr (std::is_same_v<T, Fp16>) {
    return DType::fp16;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return DType::int32;
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    return DType::int64;
  } else {
    return DType::byte;
  }
}

/// The bytes in one element.
constexpr std::size_t size_of(DType type) {
  switch (type) {
    case DType::int64: return 8;
    case DType::fp32:
    case DType::int32: return 4;
    case DType::bf16:
    case DType::fp16: return 2;
    case DType::byte: break;
  }
  return 1;
}

/// The type in which elements of `T` are summed: `int64_t` for integers, otherwise `float`.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t, float>;

namespace detail {
/// Keeps an argument out of template deduction, so that `fill(queue, floats, 0)` compiles.
template <class T>
using Exactly = typename std::common_type<T>::type;
}  // namespace detail

}  // namespace stepgraph
