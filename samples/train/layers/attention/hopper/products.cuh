// Products of 64 by 64 matrices on Hopper's tensor cores (wgmma). A whole team starts them, and
// they run while it goes on. Until `finish_products`, their registers must be left alone.
#pragma once

#include <type_traits>

#include "layers/attention/hopper/swizzled.cuh"

namespace train::attention::hopper {

/// Whether the index that a product sums over runs along a tile's rows, or down its columns.
enum class Sum { along, down };

/// Where the tensor cores find 16 terms for each of 64 rows. Addresses are in units of 16 bytes.
template <unsigned High>
struct Descriptor {
  unsigned low;
};

/// For the `k`th 16 terms. Groups of 8 rows are 1024 bytes apart, and swizzled by 128 bytes.
template <Sum Way>
__device__ Descriptor<1024 / 16 | 1U << 30U> describe(const Swizzled& tile, int k) {
  constexpr unsigned leading_offset = 1024 / 16 << 16;
  return {shared_address(&tile) / 16 + leading_offset + k * (Way == Sum::along ? 2 : 128)};
}

/// Each row's eight terms count twice. If only 8 rows are given, they repeat.
template <int Count>
__device__ Descriptor<Count == 8 ? 0 : 8> describe(const uint4 (&rows)[Count]) {
  return {shared_address(rows) / 16};
}

// An assembly statement takes no arrays.
#define TRAIN_WGMMA                                                                    \
  "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, " \
  "%7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
  "%24, %25, %26, %27, %28, %29, %30, %31}"
#define TRAIN_FOUR(v) "+f"((v)[0]), "+f"((v)[1]), "+f"((v)[2]), "+f"((v)[3])
#define TRAIN_SUMS(v)                                                             \
  TRAIN_FOUR((v)[0]), TRAIN_FOUR((v)[1]), TRAIN_FOUR((v)[2]), TRAIN_FOUR((v)[3]), \
      TRAIN_FOUR((v)[4]), TRAIN_FOUR((v)[5]), TRAIN_FOUR((v)[6]), TRAIN_FOUR((v)[7])

template <Sum Way, bool Adds, unsigned Left, unsigned Right>
__device__ void multiply(Scores& sums, Descriptor<Left> left, Descriptor<Right> right) {
  asm volatile("{ .reg .b64 a, b; mov.b64 a, {%32, %33}; mov.b64 b, {%34, %35};" TRAIN_WGMMA
               ", a, b, %36, 1, 1, %37, %37; }"
               : TRAIN_SUMS(sums.values)
               : "r"(left.low), "n"(Left), "r"(right.low), "n"(Right), "n"(int{Adds}),
                 "n"(int{Way == Sum::down}));
}

template <Sum Way, bool Adds, unsigned Right>
__device__ void multiply(Scores& sums, const unsigned (&left)[4], Descriptor<Right> right) {
  asm volatile("{ .reg .b64 b; mov.b64 b, {%36, %37};" TRAIN_WGMMA
               ", {%32, %33, %34, %35}, b, %38, 1, 1, %39; }"
               : TRAIN_SUMS(sums.values)
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right.low), "n"(Right),
                 "n"(int{Adds}), "n"(int{Way == Sum::down}));
}

/// Keeps the compiler from moving ordinary use of these registers past this place.
__device__ inline void pin(Scores& sums) { asm volatile("" : TRAIN_SUMS(sums.values)::"memory"); }
__device__ inline void pin(Rows& rows) {
  for (auto& words : rows.words) {
    for (unsigned& word : words) asm volatile("" : "+r"(word)::"memory");
  }
}

#undef TRAIN_SUMS
#undef TRAIN_FOUR
#undef TRAIN_WGMMA

__device__ inline void open_product() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void close_product() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <Sum Way, bool Adds, class Left>
__device__ void multiply_tiles(Scores& sums, const Left& left, const Swizzled& right) {
  const auto terms = [&](int k) -> decltype(auto) {
    if constexpr (std::is_same_v<Left, Rows>) {
      return (left.words[k]);
    } else {
      return describe<Way>(left, k);
    }
  };
  multiply<Way, Adds>(sums, terms(0), describe<Way>(right, 0));
#pragma unroll
  for (int k = 1; k < 4; ++k) multiply<Way, true>(sums, terms(k), describe<Way>(right, k));
}

template <Sum Way, bool Adds, class Left>
__device__ void start_product(Scores& sums, const Left& left, const Swizzled& right) {
  open_product();
  multiply_tiles<Way, Adds>(sums, left, right);
  close_product();
}

/// Starts to set `sums` to `left` times the transpose of `right`.
template <class Left>
__device__ void start_dot_rows(Scores& sums, const Left& left, const Swizzled& right) {
  start_product<Sum::along, false>(sums, left, right);
}

/// The same, plus the products of `factors`, which every row shares, and each column's `terms`.
__device__ inline void start_dot_rows(Scores& sums, const Swizzled& left, const Swizzled& right,
                                      const uint4 (&factors)[8], const uint4 (&terms)[tile_rows]) {
  open_product();
  multiply<Sum::along, false>(sums, describe(factors), describe(terms));
  multiply_tiles<Sum::along, true>(sums, left, right);
  close_product();
}

/// Starts to add `left` times `right`. A `left` in shared memory is transposed first.
template <class Left>
__device__ void start_adding(Scores& sums, const Left& left, const Swizzled& right) {
  start_product<Sum::down, true>(sums, left, right);
}

/// Starts to set `sums` to the transpose of `left` times `right`.
__device__ inline void start_dot_columns(Scores& sums, const Swizzled& left,
                                         const Swizzled& right) {
  start_product<Sum::down, false>(sums, left, right);
}

/// Waits for all but the last `Running` products, which wrote `sums`.
template <int Running = 0, class... Results>
__device__ void finish_products(Results&... sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Running) : "memory");
  (pin(sums), ...);
}

}  // namespace train::attention::hopper
