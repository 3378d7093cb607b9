#pragma once

#include "layers/layers.hpp"

namespace train {

struct Sampling {
  int vocabulary = 0;  ///< Only ids below this are drawn.
  int top_k = 0;       ///< Unless it is 0, only this many of the likeliest are.
  float temperature = 1;
};

/// Draws an id from row `position` of the logits. Of equal logits, the lower id counts as likelier.
void sample(sg::Queue& q, const Halves& logits, const Ids& position, const Sampling& sampling,
            sg::Random random, const Ids& result);

}  // namespace train
