// Wide loads and stores, sums across threads, and dropout masks.
#pragma once

#include <stdexcept>

#include <stepgraph/random.cuh>

#include "layers/layers.hpp"

namespace train {

inline constexpr int warp_threads = 32;
inline constexpr unsigned whole_warp = ~0U;
inline constexpr float log2_e = 1.44269504F;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error{cudaGetErrorString(status)};
}

inline unsigned blocks_for(std::int64_t items, std::int64_t per_block) {
  return static_cast<unsigned>((items + per_block - 1) / per_block);
}

/// Kernels that follow a matrix product begin with its last rows. See Note [Sweeps].
__device__ inline std::size_t last_first(std::size_t turn, std::size_t rows) {
  return rows - 1 - turn;
}

/// Two bf16 numbers in one word, as they lie in memory and as the tensor cores take them.
__device__ inline unsigned bf16_pair(float low, float high) {
  unsigned pair = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline float half_of(unsigned pair, int which) {
  return __uint_as_float(which == 0 ? pair << 16U : pair & 0xffff0000U);
}

/// Whether an operand's rows go along a product's depth or across it. A weight's go along in the
/// forward pass, and across in the backward pass.
enum class Way { along, across };

template <class T, int N>
struct alignas(N * sizeof(T)) Raw {
  T items[N];
};

/// `N` neighbouring elements, held as floats, and moved with one instruction.
template <int N>
struct Pack {
  static __device__ Pack load(const float* from) {
    const auto raw = *reinterpret_cast<const Raw<float, N>*>(from);
    Pack pack;
    for (int i = 0; i < N; ++i) pack[i] = raw.items[i];
    return pack;
  }

  static __device__ Pack load(const Bf16* from) { return widen(fetch(from)); }

  /// A load in two steps, for a kernel that has other work to do before it waits for the data.
  static __device__ Raw<unsigned, N / 2> fetch(const Bf16* from) {
    return *reinterpret_cast<const Raw<unsigned, N / 2>*>(from);
  }

  static __device__ Pack widen(const Raw<unsigned, N / 2>& raw) {
    Pack pack;
    for (int i = 0; i < N; ++i) pack[i] = half_of(raw.items[i / 2], i % 2);
    return pack;
  }

  __device__ void store(float* to) const {
    Raw<float, N> raw;
    for (int i = 0; i < N; ++i) raw.items[i] = values[i];
    *reinterpret_cast<Raw<float, N>*>(to) = raw;
  }

  __device__ void store(Bf16* to) const {
    Raw<unsigned, N / 2> raw;
    for (int i = 0; i < N / 2; ++i) raw.items[i] = bf16_pair(values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<Raw<unsigned, N / 2>*>(to) = raw;
  }

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
  __device__ void operator+=(const Pack& other) {
    for (int i = 0; i < N; ++i) values[i] += other[i];
  }

  float values[N] = {};
};

/// Over each group of `Lanes` neighbouring lanes. Every lane gets the result.
template <int Lanes = warp_threads>
__device__ float lane_sum(float value) {
  for (int step = Lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(whole_warp, value, step);
  return value;
}

template <int Lanes = warp_threads>
__device__ float lane_max(float value) {
  for (int step = Lanes / 2; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(whole_warp, value, step));
  }
  return value;
}

/// For a block of `128 / N` by `Rows` threads, in which each row holds 128 columns: adds up the
/// rows in order, and gives the threads of row 0 the result.
template <int Rows, int N>
__device__ Pack<N> sum_rows(const Pack<N>& own) {
  alignas(32) __shared__ float rows[Rows][partial_columns];
  __syncthreads();  // An earlier call may still be reading.
  own.store(&rows[threadIdx.y][threadIdx.x * N]);
  __syncthreads();
  Pack<N> total;
  if (threadIdx.y != 0) return total;
  for (int row = 0; row < Rows; ++row) total += Pack<N>::load(&rows[row][threadIdx.x * N]);
  return total;
}

/// Writes this block's partial sum for one chunk of columns. See Note [Partial sums].
template <int Rows, int N>
__device__ void store_partial(const Pack<N>& own, float* partials, unsigned chunk) {
  const Pack<N> total = sum_rows<Rows>(own);
  const std::size_t group = std::size_t{chunk} * gridDim.x + blockIdx.x;
  if (threadIdx.y == 0) total.store(partials + group * partial_columns + threadIdx.x * N);
}

/// One Philox draw keys a short hash of each element's index. That is several times cheaper than
/// Philox for every element, and lets kernels visit the elements in any order.
class DropoutMask {
 public:
  /// Each `group` has its own key, for up to 2^32 elements.
  __device__ explicit DropoutMask(const Dropout& dropout, std::uint64_t group = 0)
      : threshold_{dropout.threshold}, scale_{dropout.scale} {
    if (is_on()) key_ = sg::random_bits(dropout.random, group);
  }

  __device__ bool is_on() const { return threshold_ != 0; }

  /// What to multiply element `index` by.
  __device__ float factor(std::uint32_t index) const {
    std::uint32_t x = index + key_.x;
    x = (x ^ (x >> 16U)) * 0x7feb352dU;
    x = (x ^ (x >> 15U) ^ key_.y) * 0x846ca68bU;
    return x < threshold_ ? 0 : scale_;
  }

  template <int N>
  __device__ void apply(Pack<N>& pack, std::size_t first) const {
    if (!is_on()) return;
    for (int i = 0; i < N; ++i) pack[i] *= factor(static_cast<std::uint32_t>(first) + i);
  }

 private:
  uint4 key_{};
  std::uint32_t threshold_;
  float scale_;
};

}  // namespace train
