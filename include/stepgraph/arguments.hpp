// What a kernel's parameters tell a Step that reorders. See docs/reordering.md.
#pragma once

#include <type_traits>

#include "stepgraph/dtype.hpp"

namespace stepgraph {

/// As a kernel's first parameter, which `launch` fills in: the kernel may be started while the one
/// before it still runs, and so it calls `wait()` before it touches memory or returns.
class EarlyStart {
 public:
  /// Marks it as an argument that leads to no memory, so passing one makes no barrier.
  using PlainArgument = void;

#ifdef __CUDACC__
  /// Blocks the thread until the kernels before this one have ended and their writes are visible,
  /// then lets the next one start. Before Hopper it does nothing. The compiler may move `__ldg`,
  /// and loads through `const T* __restrict__`, ahead of this.
  __device__ void wait() const {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
  }
#endif

 private:
  [[maybe_unused]] int padding_ = 0;  // An empty class would be passed as a byte of garbage.
};

namespace detail {

/// How much an operation says about the memory that it uses. An `own_call` is the library's, which
/// keeps the addresses that it takes on the queue's stream.
enum class Operation { undeclared, launch, call, own_call };

/// A struct promises that it leads to no memory which a step writes with the member
/// `using PlainArgument = void;`.
template <class T, class = void>
inline constexpr bool is_plain_argument = std::is_arithmetic_v<T> || std::is_enum_v<T> ||
                                          std::is_null_pointer_v<T> || is_tensor_element<T>;
template <class T>
inline constexpr bool is_plain_argument<T, typename T::PlainArgument> = true;

template <class... Params>
inline constexpr bool starts_early = false;
template <class... Rest>
inline constexpr bool starts_early<EarlyStart, Rest...> = true;

}  // namespace detail
}  // namespace stepgraph
