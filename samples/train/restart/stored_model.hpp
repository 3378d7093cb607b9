// The model that `--init-from` or `--load` names: a checkpoint, a Hugging Face GPT-2's safetensors
// file, or a folder with a model.safetensors. Every error names the file and the cause.
#pragma once

#include <string>
#include <vector>

#include "config.hpp"

namespace train {

class Corpus;

struct StoredModel {
  std::string path;
  Config shape;          ///< Its batch is 0, and so are its heads if no file gives them.
  std::string alphabet;  ///< If it learned from text, the byte that each id stands for.
};

/// Reads only headers.
StoredModel describe_model(const std::string& path);

/// A flat array, as `Parameters` lays it out. `config` may have a shorter context than the file.
std::vector<float> read_weights(const std::string& path, const Config& config);

/// The preset whose batch and recipe suit a model of this shape: the first that is as wide.
std::string preset_for(const Config& shape);

/// Makes the ids of `corpus` mean what they mean to the model, or throws.
void match_data(Corpus& corpus, const StoredModel& model);

}  // namespace train
