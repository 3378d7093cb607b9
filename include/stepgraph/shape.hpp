// The extents of tensors and ports.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <type_traits>

namespace stepgraph {

/// The extents of a dense, row-major tensor. `Shape{}` is a scalar, with one element.
class Shape {
 public:
  /// The most axes that a shape can have.
  static constexpr int max_rank = 6;

  /// Lets a braced list mix integer types without a narrowing error.
  struct Extent {
    /// Implicit, from any integer type. The Shape checks the range.
    template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
    constexpr Extent(Integer extent) : value{static_cast<std::int64_t>(extent)} {}
    /// The length of one axis.
    std::int64_t value;
  };

  Shape() = default;
  /// The outermost axis comes first. Throws UsageError for a negative extent, more than `max_rank`
  /// extents, or more than 2^48 elements. An extent may be 0.
  Shape(std::initializer_list<Extent> extents);

  /// The number of axes, which is 0 for a scalar.
  int rank() const noexcept { return rank_; }
  /// The number of elements.
  std::int64_t size() const noexcept { return size_; }
  /// The extent of one axis, counted from 0. Throws UsageError for any other, negative ones
  /// included.
  std::int64_t operator[](int axis) const;

  /// This shape with another first extent. Throws UsageError for a scalar.
  Shape with_rows(std::int64_t rows) const;
  /// This shape without its first axis. Throws UsageError for a scalar.
  Shape row() const;
  /// The shape as messages show it, such as `[12, 64]`.
  std::string str() const;

  /// `==` and `!=` compare axis by axis, so `{6}` differs from `{2, 3}` and from `{6, 1}`.
  friend bool operator==(const Shape& a, const Shape& b) noexcept {
    return a.rank_ == b.rank_ && a.extents_ == b.extents_;
  }
  friend bool operator!=(const Shape& a, const Shape& b) noexcept { return !(a == b); }

 private:
  void append(std::int64_t extent);

  std::array<std::int64_t, max_rank> extents_{};
  std::int64_t size_ = 1;
  int rank_ = 0;
};

}  // namespace stepgraph
