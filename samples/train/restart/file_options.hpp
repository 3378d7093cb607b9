#pragma once

#include <cstdint>
#include <string>

namespace train {

struct FileOptions {
  std::string checkpoint;
  std::int64_t checkpoint_every = 1000;
  bool resume = false;
  std::string init_from;
  std::string metrics;
  std::string summary;
};

struct SampleOptions {
  int sample_tokens = 0;
  std::string prompt;
  float temperature = 0.8F;
};

}  // namespace train
