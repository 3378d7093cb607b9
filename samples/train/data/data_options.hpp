#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "corpus.hpp"

namespace train {

struct DataOptions {
  std::string data;
  Format format = Format::automatic;
  std::optional<int> vocabulary;
  std::int64_t validate_every = 250;
  int validation_batches = 200;
};

}  // namespace train
