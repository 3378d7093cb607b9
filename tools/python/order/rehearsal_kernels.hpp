// The kernels that save, swap and compare memory around a rehearsal.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace stepgraph::python {

/// How a region's contents are compared. `scratch` is only put back.
enum class Contents : std::uint8_t { scratch, bytes, fp16, bf16, fp32, fp64 };

/// Over the elements of a region that differ. Each adds at most 1 to `distance`, in proportion to
/// the two values' size.
struct Difference {
  double distance;
  double elements;
};

/// One block's share of a region. Both addresses, and the size, are multiples of an element.
struct Piece {
  static constexpr std::size_t most_bytes = 64 << 10;

  std::byte* memory;
  std::byte* copy;
  Difference* difference;
  std::uint32_t bytes;
  Contents contents;
};

enum class Pass { save, swap, compare };

/// Adds a node that has no edges. `pieces` is in device memory.
cudaGraphNode_t add_pass(cudaGraph_t graph, Pass pass, const Piece* pieces, std::size_t count);

}  // namespace stepgraph::python
