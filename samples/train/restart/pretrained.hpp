#pragma once

#include <string>
#include <vector>

#include "config.hpp"

namespace train {

/// Reads a Hugging Face GPT-2 into a flat array, as `Parameters` lays it out. `path` is a
/// safetensors file, or a folder with a model.safetensors. Throws, naming the file and the cause,
/// unless that and any config.json beside it describe the model of `config`.
std::vector<float> read_pretrained(const std::string& path, const Config& config);

}  // namespace train
