// A pass over a bf16 matrix that leaves partial sums of its columns. See Note [Partial sums].
#pragma once

#include "layers/common.cuh"

namespace train {

using Eight = Pack<8>;
inline constexpr int column_sum_rows = 16;

/// `value_at(offset)` gives eight neighbouring elements.
template <class ValueAt>
__device__ void sum_columns(float* partials, unsigned rows, unsigned width,
                            const ValueAt& value_at) {
  const unsigned column = blockIdx.y * partial_columns + threadIdx.x * 8;
  const unsigned own_rows = column < width ? rows : 0;
  Eight sum;
#pragma unroll 4
  for (std::size_t row = blockIdx.x * column_sum_rows + threadIdx.y; row < own_rows;
       row += gridDim.x * column_sum_rows) {
    sum += value_at(last_first(row, rows) * width + column);
  }
  store_partial<column_sum_rows>(sum, partials, blockIdx.y);
}

/// Launches `kernel(partials, rows, width, matrix, args...)`, which calls `sum_columns`.
template <class Kernel, class... Args>
void launch_column_sums(sg::Queue& q, Kernel kernel, const Floats& partials, const Halves& matrix,
                        const Args&... args) {
  const dim3 grid{static_cast<unsigned>(partials.shape()[1]),
                  static_cast<unsigned>(partials.shape()[0])};
  q.launch(kernel, grid, dim3{partial_columns / 8, column_sum_rows}, partials, matrix.shape()[0],
           matrix.shape()[1], matrix, args...);
}

}  // namespace train
