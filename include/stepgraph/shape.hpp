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
  static constexpr int max_rank = 6;

  /// Lets a braced list mix integer types without a narrowing error.
  struct Extent {
    template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
    constexpr Extent(Integer extent) : value{static_cast<std::int64_t>(extent)} {}
    std::int64_t value;
  };

  Shape() = default;
  /// Throws UsageError for a negative extent, too many extents, or a size that overflows.
  Shape(std::initializer_list<Extent> extents);

  int rank() const noexcept { return rank_; }
  /// The number of elements.
  std::int64_t size() const noexcept { return size_; }
  std::int64_t operator[](int axis) const;

  /// This shape with another first extent.
  Shape with_rows(std::int64_t rows) const;
  /// This shape without its first axis.
  Shape row() const;
  /// For example `[12, 64]`.
  std::string str() const;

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
