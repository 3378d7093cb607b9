#include "stepgraph/shape.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "stepgraph/error.hpp"

namespace stepgraph {

Shape::Shape(std::initializer_list<Extent> extents) {
  if (extents.size() > max_rank) {
    throw UsageError{fmt::format("a shape has at most {} axes, not {}", max_rank, extents.size())};
  }
  for (const Extent extent : extents) append(extent.value);
}

void Shape::append(std::int64_t extent) {
  // Far beyond any device, and far enough below 2^63 that sizes in bytes cannot overflow.
  constexpr std::int64_t most_elements = std::int64_t{1} << 48U;
  if (extent < 0) throw UsageError{fmt::format("a shape cannot have an extent of {}", extent)};
  if (__builtin_mul_overflow(size_, extent, &size_) || size_ > most_elements) {
    throw UsageError{"a shape cannot have more than 2^48 elements"};
  }
  extents_[static_cast<std::size_t>(rank_++)] = extent;
}

std::int64_t Shape::operator[](int axis) const {
  if (axis < 0 || axis >= rank_) {
    throw UsageError{fmt::format("shape {} has no axis {}", str(), axis)};
  }
  return extents_[static_cast<std::size_t>(axis)];
}

Shape Shape::with_rows(std::int64_t rows) const {
  const Shape rest = row();
  Shape result{rows};
  for (int axis = 0; axis < rest.rank_; ++axis) result.append(rest[axis]);
  return result;
}

Shape Shape::row() const {
  if (rank_ == 0) throw UsageError{"a scalar has no rows"};
  Shape result;
  for (int axis = 1; axis < rank_; ++axis) result.append((*this)[axis]);
  return result;
}

std::string Shape::str() const {
  return fmt::format("[{}]", fmt::join(extents_.begin(), extents_.begin() + rank_, ", "));
}

}  // namespace stepgraph
