// Fills, constants, copies, casts and random numbers.
#include <fmt/format.h>

#include <cstring>

#include "stepgraph/error.hpp"
#include "stepgraph/ops.hpp"
#include "stepgraph/random.cuh"
#include "tensor/dispatch.cuh"
#include "tensor/internals.hpp"

namespace stepgraph::detail {
namespace {

constexpr unsigned threads = 256;

unsigned blocks_for(std::int64_t items) {
  return static_cast<unsigned>(std::clamp<std::int64_t>((items + threads - 1) / threads, 1, 65536));
}

template <class Work>
__device__ void for_each_index(std::int64_t count, const Work& work) {
  const std::int64_t stride = std::int64_t{gridDim.x} * threads;
  for (auto i = std::int64_t{blockIdx.x} * threads + threadIdx.x; i < count; i += stride) work(i);
}

/// `pattern` repeats the element. Elements are aligned, so it lines up with every 8-byte word.
__global__ void fill_kernel(std::uint8_t* to, std::int64_t bytes, std::uint64_t pattern) {
  const auto lead = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(to) % 16);
  for_each_index((lead + bytes + 15) / 16, [&](std::int64_t chunk) {
    const std::int64_t first = chunk * 16 - lead;
    if (first >= 0 && first + 16 <= bytes) {
      *reinterpret_cast<ulonglong2*>(to + first) = {pattern, pattern};
      return;
    }
    for (int i = 0; i < 16; ++i) {
      if (first + i >= 0 && first + i < bytes) to[first + i] = pattern >> (i % 8 * 8U);
    }
  });
}

struct Constants {
  using PlainArgument = void;

  std::uint8_t bytes[threads];
};

__global__ void assign_kernel(std::uint8_t* to, const __grid_constant__ Constants constants) {
  to[threadIdx.x] = constants.bytes[threadIdx.x];
}

template <class T>
__global__ void iota_kernel(T* to, std::int64_t count, Wide<T> first, Wide<T> step) {
  using Exact = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
  for_each_index(count, [&](std::int64_t i) {
    to[i] = convert<T>(static_cast<Wide<T>>(first + static_cast<Exact>(i) * step));
  });
}

template <class To, class From>
__global__ void cast_kernel(To* to, const From* from, std::int64_t count) {
  for_each_index(count, [&](std::int64_t i) { to[i] = convert<To>(from[i]); });
}

template <class T>
__global__ void draw_kernel(T* to, std::int64_t count, Random random, Distribution distribution,
                            float shift, float scale) {
  for_each_index((count + 3) / 4, [&](std::int64_t draw) {
    const float4 four = distribution == Distribution::uniform ? random_uniform(random, draw)
                                                              : random_normal(random, draw);
    const float values[] = {four.x, four.y, four.z, four.w};
    for (int i = 0; i < 4; ++i) {
      if (draw * 4 + i < count) to[draw * 4 + i] = convert<T>(shift + scale * values[i]);
    }
  });
}

}  // namespace

void fill(Queue& queue, const AnyTensor& to, const void* element) {
  std::uint64_t pattern = 0;
  const std::size_t size = size_of(to.dtype());
  for (std::size_t at = 0; at < sizeof pattern; at += size) {
    std::memcpy(reinterpret_cast<std::byte*>(&pattern) + at, element, size);
  }
  const auto bytes = Tensor<std::uint8_t>{TensorInternals::bytes_of(to)};
  queue.launch(fill_kernel, blocks_for(bytes.size() / 16), threads, bytes, bytes.size(), pattern);
  TensorInternals::rewritten(to);
}

void assign(Queue& queue, const AnyTensor& to, const void* elements, std::size_t count) {
  if (count != static_cast<std::size_t>(to.size())) {
    throw UsageError{fmt::format("cannot assign {} values to {}, which has {} elements", count,
                                 TensorInternals::storage(to).describe(), to.size())};
  }
  const auto bytes = Tensor<std::uint8_t>{TensorInternals::bytes_of(to)};
  for (std::int64_t at = 0; at < bytes.size(); at += threads) {
    const auto part = bytes.slice(at, std::min<std::int64_t>(at + threads, bytes.size()));
    Constants constants{};
    std::memcpy(constants.bytes, static_cast<const std::byte*>(elements) + at, part.bytes());
    queue.launch(assign_kernel, 1, static_cast<unsigned>(part.size()), part, constants);
  }
  TensorInternals::rewritten(to);
}

void iota(Queue& queue, const AnyTensor& to, const void* wide_first, const void* wide_step) {
  dispatch(to.dtype(), [&]<class T>(T) {
    queue.launch(iota_kernel<T>, blocks_for(to.size()), threads, Tensor<T>{to}, to.size(),
                 *static_cast<const Wide<T>*>(wide_first), *static_cast<const Wide<T>*>(wide_step));
  });
  TensorInternals::rewritten(to);
}

void copy(Queue& queue, const AnyTensor& to, const AnyTensor& from) {
  require_matching("copy", to, from);
  if (to.size() == 0) return;
  QueueInternals::call(queue, {from}, {to}, [&](cudaStream_t stream) {
    cuda::check(cudaMemcpyAsync(to.data(), from.data(), to.bytes(), cudaMemcpyDefault, stream),
                "copy a tensor");
  });
  TensorInternals::rewritten(to);
}

void cast(Queue& queue, const AnyTensor& to, const AnyTensor& from) {
  require_matching("cast", to, from);
  dispatch(to.dtype(), [&]<class To>(To) {
    dispatch(from.dtype(), [&]<class From>(From) {
      queue.launch(cast_kernel<To, From>, blocks_for(to.size()), threads, Tensor<To>{to},
                   Tensor<From>{from}, to.size());
    });
  });
  TensorInternals::rewritten(to);
}

void draw(Queue& queue, const AnyTensor& to, Random random, Distribution distribution, float shift,
          float scale) {
  dispatch(to.dtype(), [&]<class T>(T) {
    if constexpr (!std::is_integral_v<T>) {
      queue.launch(draw_kernel<T>, blocks_for((to.size() + 3) / 4), threads, Tensor<T>{to},
                   to.size(), random, distribution, shift, scale);
    }
  });
  TensorInternals::rewritten(to);
}

}  // namespace stepgraph::detail
