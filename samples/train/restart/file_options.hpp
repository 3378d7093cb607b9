#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "restart/stored_model.hpp"

namespace train {

struct FileOptions {
  std::string checkpoint;
  std::int64_t checkpoint_every = 1000;
  bool resume = false;
  bool keeps_best = false;
  int keep_last = 0;
  std::string init_from;
  std::string load;
  bool evaluates = false;  ///< Whether `load` comes with data.
  /// What `init_from` or `load` holds, or the checkpoint that has taken the place of `init_from`.
  std::optional<StoredModel> stored;
  std::string export_folder;
  std::string metrics;
  std::string summary;
};

struct SampleOptions {
  int sample_tokens = 0;
  std::string prompt;
  float temperature = 0.8F;
  int top_k = 0;  ///< 0 for all tokens.
  std::string tokenizer;
};

}  // namespace train
