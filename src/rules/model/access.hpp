// What an operation does with the memory that it points at.
#pragma once

#include <cstdint>

#include "rules/model/cuda_state.hpp"

namespace stepgraph::rules {

enum class Access : std::uint8_t {
  unknown,
  read,       ///< It depends on the contents, and may also change them.
  may_write,  ///< Through a parameter that is not const.
  write,      ///< It sets the contents, whatever they were.
};

/// Known for copies and memsets, from `const` in a kernel's signature, and from the order in which
/// PyTorch's elementwise and reducing kernels take their operands.
Access access_of(const Call& call, const Pointer& pointer);

}  // namespace stepgraph::rules
