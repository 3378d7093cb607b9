// How a kernel's argument tells the copy engine about a matrix.
#pragma once

#include <cuda.h>

#include "layers/layers.hpp"

namespace train::hopper {

/// A bf16 matrix that is moved in boxes of 64 by 64. It becomes a `CUtensorMap` inside
/// `launch`, where a temporary has its address. The map declares nothing, so the matrix itself goes
/// just before it, as a pointer that the kernel ignores.
struct Boxes {
  using PlainArgument = void;

  operator CUtensorMap() const;

  const Halves& matrix;
};

}  // namespace train::hopper
