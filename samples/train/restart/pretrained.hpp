// A GPT-2 as Hugging Face stores it: a safetensors file, and perhaps a config.json beside it.
#pragma once

#include <vector>

#include "config.hpp"
#include "restart/safetensors.hpp"

namespace train {

/// The heads are 0 unless the metadata or config.json gives them, since no tensor shows them.
Config pretrained_shape(const Safetensors& file);

/// A flat array, as `Parameters` lays it out. Throws, naming the file and the cause, unless both
/// files describe the model of `config`, or that model with a longer context.
std::vector<float> pretrained_weights(const Safetensors& file, const Config& config);

}  // namespace train
