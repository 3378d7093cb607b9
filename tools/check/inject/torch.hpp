// What PyTorch knows and CUDA does not: tensors' lives, operators, optimizers and generators.
#pragma once

#include <cstdint>

namespace stepgraph::check {

/// Starts following PyTorch, once it is loaded, and records what could not be followed.
void follow_torch();

bool is_in_operator();

/// The flags for an operation that the calling thread makes now.
std::uint32_t torch_flags();

/// Records the settings of the optimizers that a capture has stepped, if they have changed.
void record_optimizer_settings();

}  // namespace stepgraph::check
