// Hugging Face keeps a linear layer's weight as `[in, out]`, and the trainer as `[out, in]`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "parameters.hpp"

namespace train {

inline bool is_published_transposed(const Parameter& parameter) {
  return parameter.role == Parameter::Role::weight ||
         parameter.role == Parameter::Role::residual_weight;
}

inline std::vector<std::int64_t> published_shape(const Parameter& parameter) {
  std::vector<std::int64_t> shape = parameter.extents;
  if (is_published_transposed(parameter)) std::ranges::reverse(shape);
  return shape;
}

/// `from` has `rows` rows. It is read in bands, so that each cache line is fetched once.
inline void transpose(std::span<const float> from, std::int64_t rows, float* to) {
  constexpr std::int64_t band = 16;
  const std::int64_t columns = std::ssize(from) / rows;
  for (std::int64_t first = 0; first < rows; first += band) {
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = first; row < std::min(first + band, rows); ++row) {
        to[column * rows + row] = from[row * columns + column];
      }
    }
  }
}

}  // namespace train
