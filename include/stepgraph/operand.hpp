// What `Queue::call` lists as read or written. See docs/reordering.md.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "stepgraph/tensor.hpp"

namespace stepgraph {

namespace detail {
/// The base of Input, Value and Output, which a launch passes as pointers.
struct Port {};
}  // namespace detail

/// Memory that is known only by its address, such as a buffer from `cudaMalloc`. Nothing is looked
/// up or kept alive for it. One with a null pointer stands for nothing.
struct ByteRange {
  /// The device address of the first byte.
  const void* begin = nullptr;
  /// The length in bytes, not in elements.
  std::size_t bytes = 0;
};

/// A tensor, a port or a ByteRange, so that one list can hold all three.
class Operand {
 public:
  /// It stands for nothing, as an empty tensor does.
  Operand() = default;
  /// Converts implicitly, so a list names its memory directly: `{weights, ByteRange{p, n}}`. It
  /// shares a tensor's or a port's ownership, and does not own a range.
  Operand(ByteRange range) : range_{range} {}
  template <class Memory, std::enable_if_t<std::is_convertible_v<Memory, AnyTensor>, int> = 0>
  Operand(Memory&& tensor) : tensor_(std::forward<Memory>(tensor)) {}
  template <class Port, std::enable_if_t<std::is_base_of_v<detail::Port, Port>, int> = 0>
  Operand(const Port& port) : tensor_{port.bytes_} {}

 private:
  friend class Queue;

  AnyTensor tensor_;
  ByteRange range_;
};

}  // namespace stepgraph
