// GPT-2 in float64, written from its definition.
#pragma once

#include <map>
#include <span>
#include <string>

#include "config.hpp"
#include "train/tape.hpp"

namespace reference {

/// By GPT-2's names. Linear weights are `[out, in]`, and vectors have one row.
using Weights = std::map<std::string, Matrix>;

/// The factor for element `index` of dropout number `site`, counted in forward order. `group`
/// numbers the heads of all sequences in attention, and is 0 elsewhere.
using Mask = std::function<double(int site, int group, int index)>;

/// Random weights, larger than a trainer's so that attention is far from uniform, with gains and
/// biases away from 1 and 0.
Weights random_weights(const train::Config& config, unsigned seed);

/// Returns `scale` times the sum of the tokens' losses, and adds its gradient to the weights'.
double add_gradients(const train::Config& config, Weights& weights, std::span<const int> ids,
                     std::span<const int> targets, double scale, const Mask& mask);

}  // namespace reference
