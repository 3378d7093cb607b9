// A junction is where one branch joins the residual stream and the next leaves it: the linear layer
// that closes the one, the addition, the layer norm, and the linear layer that opens the other. A
// GPT is a row of junctions, with attention or a GELU between each two.
#pragma once

#include <functional>
#include <vector>

#include "layers/layers.hpp"

namespace train {

struct LinearWeights {
  Halves weight;
  Halves bias;
};

/// Adds up a product of which each tensor-parallel rank has a part, in place.
using SumParts = std::function<void(sg::Queue&, const Halves&)>;

struct Junction {
  LinearWeights closing;  ///< Empty for the first junction.
  Dropout dropout;        ///< Of the branch that it closes.
  Floats gain;
  Floats bias;
  LinearWeights opening;  ///< For the last junction: the classifier's weight, or nothing.
  bool has_gelu = false;  ///< After the opening layer.
  /// Set for a layer that is split among ranks: the closing one by its inputs, and the opening one
  /// by its outputs.
  SumParts sum_branch{};
  SumParts sum_opening_grad{};
};

struct Crossing {
  Normed normed;
  Activated opened;
};
/// `in` is the closing layer's input.
Crossing cross(sg::Queue& q, Linear& linear, const Junction& junction, const Halves& in,
               const Floats& residual);

/// Where a junction's gradients go. Those of vectors are partial sums.
struct JunctionGrads {
  Floats closing_weight;
  Floats opening_weight;
  NormPartials norm;
  Floats gelu_bias;  ///< Of the layer before the GELU that made `in`, if one did.
  Store store = Store::replace;
};
/// What a backward pass hands from each junction to the one before. It starts empty.
struct Handover {
  Floats residual_grad;
  std::vector<WeightGrad> postponed;
};
/// Takes the gradient of the opening layer's output, before any GELU, and returns that of `in`,
/// also before any GELU. Weights' gradients may be postponed, but a block's are all queued once
/// its first junction is. Each tensor is let go after its last use, so move them in.
Halves cross_backward(sg::Queue& q, Linear& linear, const Junction& junction, Halves grad,
                      Activated in, Normed saved, Handover& handover, const JunctionGrads& to);

}  // namespace train
