#include "order/rehearsal_kernels.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>

#include "cuda/check.hpp"

namespace stepgraph::python {
namespace {

constexpr unsigned threads = 256;

template <class Word>
__device__ void move(const Piece& piece, bool swaps) {
  auto* memory = reinterpret_cast<Word*>(piece.memory);
  auto* copy = reinterpret_cast<Word*>(piece.copy);
  for (unsigned i = threadIdx.x; i < piece.bytes / sizeof(Word); i += threads) {
    const Word value = memory[i];
    if (swaps) memory[i] = copy[i];
    copy[i] = value;
  }
}

template <class Word, class ValueOf>
__device__ void compare(const Piece& piece, const ValueOf& value_of) {
  Difference own{};
  for (unsigned i = threadIdx.x; i < piece.bytes / sizeof(Word); i += threads) {
    const Word one = reinterpret_cast<const Word*>(piece.memory)[i];
    const Word other = reinterpret_cast<const Word*>(piece.copy)[i];
    if (one == other) continue;
    const double a = value_of(one);
    const double b = value_of(other);
    const double share = a == b ? 0 : fabs(a - b) / (fabs(a) + fabs(b));
    own.distance += share <= 1 ? share : 1;  // A NaN counts in full.
    ++own.elements;
  }
  if (own.elements == 0) return;
  atomicAdd(&piece.difference->distance, own.distance);
  atomicAdd(&piece.difference->elements, own.elements);
}

__device__ void compare(const Piece& piece) {
  using Short = unsigned short;
  switch (piece.contents) {
    case Contents::scratch: return;
    case Contents::bytes: return compare<std::uint8_t>(piece, [](std::uint8_t) { return NAN; });
    case Contents::fp16:
      return compare<Short>(piece, [](Short x) { return __half2float(__ushort_as_half(x)); });
    case Contents::bf16:
      return compare<Short>(piece,
                            [](Short x) { return __bfloat162float(__ushort_as_bfloat16(x)); });
    case Contents::fp32: return compare<int>(piece, [](int x) { return __int_as_float(x); });
    case Contents::fp64:
      return compare<long long>(piece, [](long long x) { return __longlong_as_double(x); });
  }
}

__global__ void __launch_bounds__(threads) rehearsal_pass(const Piece* pieces, Pass pass) {
  const Piece piece = pieces[blockIdx.x];
  if (pass == Pass::compare) return compare(piece);
  const auto bits = reinterpret_cast<std::uintptr_t>(piece.memory) |
                    reinterpret_cast<std::uintptr_t>(piece.copy) | piece.bytes;
  bits % sizeof(uint4) == 0 ? move<uint4>(piece, pass == Pass::swap)
                            : move<std::uint8_t>(piece, pass == Pass::swap);
}

}  // namespace

cudaGraphNode_t add_pass(cudaGraph_t graph, Pass pass, const Piece* pieces, std::size_t count) {
  std::array<void*, 2> arguments{static_cast<void*>(&pieces), &pass};
  cudaKernelNodeParams launch{};
  launch.func = reinterpret_cast<void*>(rehearsal_pass);
  launch.gridDim = dim3{static_cast<unsigned>(count)};
  launch.blockDim = dim3{threads};
  launch.kernelParams = arguments.data();
  cudaGraphNode_t node = nullptr;
  cuda::check(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch), "add a rehearsal's pass");
  return node;
}

}  // namespace stepgraph::python
