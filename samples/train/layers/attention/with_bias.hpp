// Attention's backward pass, together with that of the bias before it.
#pragma once

#include "layers/layers.hpp"

namespace train {

/// `attend_backward`, then `bias_backward` of its result. Most shapes need no second pass for that.
/// The keys' third of the bias has a gradient of zero, and gets either that or the rounding errors.
Halves attend_backward_with_bias(sg::Queue& q, const Config& config, const Halves& grad,
                                 const Halves& qkv, const Attended& saved, const Dropout& dropout,
                                 const Floats& bias_partials);

}  // namespace train
