// The layer norm at any width, with a whole block to a token.
#pragma once

#include "layers/layers.hpp"

namespace train::wide {

/// `sum` gets the new residual stream, and is empty if `branch` is.
void add_and_norm(sg::Queue& q, const Floats& sum, const Normed& result, const Floats& residual,
                  const Halves& branch, const Dropout& dropout, const Floats& gain,
                  const Floats& bias);
void add_and_norm_backward(sg::Queue& q, const Halves& branch_grad, const Halves& grad,
                           const Normed& saved, const Dropout& dropout, const Floats& gain,
                           const Floats& residual_grad, Store store, const NormPartials& partials);

}  // namespace train::wide
