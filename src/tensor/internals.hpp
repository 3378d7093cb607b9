// What the library may do with public types, and users may not.
#pragma once

#include "memory/device.hpp"
#include "memory/storage.hpp"
#include "stepgraph/context.hpp"

namespace stepgraph {

struct TensorInternals {
  static AnyTensor make(std::shared_ptr<detail::Storage> storage, DType dtype, const Shape& shape) {
    storage->set_dtype(dtype);
    return {std::move(storage), 0, dtype, shape};
  }
  static AnyTensor view(std::shared_ptr<detail::Storage> storage, std::size_t offset, DType dtype,
                        const Shape& shape) {
    return {std::move(storage), offset, dtype, shape};
  }
  /// Throws UsageError for a tensor with no memory.
  static detail::Storage& storage(const AnyTensor& tensor);
  static ledger::Range part(const AnyTensor& tensor) {
    return {tensor.offset_, tensor.offset_ + tensor.bytes()};
  }
  static AnyTensor bytes_of(const AnyTensor& tensor) { return tensor.reinterpreted(DType::byte); }
  /// For operations that set every element.
  static void rewritten(const AnyTensor& tensor) { storage(tensor).rewritten(part(tensor)); }
};

struct QueueInternals {
  /// `Queue::call`, for work that uses the addresses that it takes on the given stream alone.
  template <class Work>
  static void call(Queue& queue, std::initializer_list<AnyTensor> reads,
                   std::initializer_list<AnyTensor> writes, const Work& work) {
    queue.call_as(detail::Operation::own_call, reads, writes, work);
  }
};

struct ContextInternals {
  static const std::shared_ptr<detail::Device>& device(const Context& context) {
    return context.state_;
  }
  /// Made on first use, so the caller is in a HostCall.
  static const std::shared_ptr<detail::Exchange>& exchange(Context& context);
};

namespace detail {
/// The tag for a lasting tensor. Throws UsageError for one of the library's own.
std::string tag_of(const Label& label);
/// Throws UsageError unless the tensors have the same number of elements and do not overlap.
void require_matching(const char* operation, const AnyTensor& to, const AnyTensor& from);
}  // namespace detail

}  // namespace stepgraph
