// Shared handles to dense arrays in device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "stepgraph/dtype.hpp"
#include "stepgraph/shape.hpp"

namespace stepgraph {

namespace detail {
class Storage;
enum class Access { read, write, unknown };
}  // namespace detail

/// A tensor of any element type. Copies and views share the memory, which is freed with the last.
class AnyTensor {
 public:
  /// A handle with no memory. `Queue::launch` passes it as a null pointer.
  AnyTensor() = default;

  /// False for a default-constructed or moved-from tensor, which has no memory.
  explicit operator bool() const noexcept { return storage_ != nullptr; }

  /// The element type, which `Tensor<T>{tensor}` checks.
  DType dtype() const noexcept { return dtype_; }
  /// The extents of this view. Its elements are always contiguous, in row-major order.
  const Shape& shape() const noexcept { return shape_; }
  /// `size` is the number of elements in this view, and `bytes` what they take. Both are 0 for a
  /// handle with no memory.
  std::int64_t size() const noexcept { return storage_ ? shape_.size() : 0; }
  std::size_t bytes() const noexcept { return static_cast<std::size_t>(size()) * size_of(dtype_); }
  /// From its Label; views share it. Throws UsageError for a handle with no memory.
  const std::string& name() const;

  /// The device address. Throws for a handle with no memory, for a temporary whose body has ended,
  /// and for paused memory.
  void* data() const { return address(detail::Access::unknown); }

 private:
  friend struct TensorInternals;
  friend class Queue;
  template <class T>
  friend class Tensor;

  AnyTensor(std::shared_ptr<detail::Storage> storage, std::size_t offset, DType dtype,
            const Shape& shape);

  void* address(detail::Access access) const;
  AnyTensor reshaped(const Shape& shape) const;
  AnyTensor sliced(std::int64_t begin, std::int64_t end) const;
  AnyTensor reinterpreted(DType dtype) const;

  std::shared_ptr<detail::Storage> storage_;
  std::size_t offset_ = 0;
  Shape shape_;
  DType dtype_ = DType::byte;
};

/// A shared handle to a dense array of `T` in device memory, which a Queue makes. Copying a handle
/// copies no elements, and a const handle still lets them be written. A view that does not fit the
/// tensor throws UsageError.
template <class T>
class Tensor : public AnyTensor {
 public:
  /// One of the types for which `is_tensor_element` holds.
  using Element = T;

  Tensor() = default;
  /// A typed handle to the same memory. Throws UsageError unless `tensor` holds elements of `T`.
  explicit Tensor(AnyTensor tensor);

  /// As `AnyTensor::data`, typed.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the same address, typed.
  T* data() const { return static_cast<T*>(AnyTensor::data()); }

  /// A view of the same elements with another shape.
  Tensor reshape(const Shape& shape) const { return Tensor{reshaped(shape)}; }
  /// A view of rows `begin` to `end`, not including `end`, of the first axis.
  Tensor slice(std::int64_t begin, std::int64_t end) const { return Tensor{sliced(begin, end)}; }
  /// A view of one row, without the first axis.
  Tensor operator[](std::int64_t row) const { return slice(row, row + 1).reshape(shape().row()); }
  /// A flat view of the same bytes as elements of `U`. See `cast` to convert values.
  template <class U>
  Tensor<U> view_as() const {
    return Tensor<U>{reinterpreted(dtype_of<U>())};
  }
};

namespace detail {
void require_dtype(const AnyTensor& tensor, DType wanted);
}  // namespace detail

template <class T>
Tensor<T>::Tensor(AnyTensor tensor) : AnyTensor{std::move(tensor)} {
  detail::require_dtype(*this, dtype_of<T>());
}

}  // namespace stepgraph
