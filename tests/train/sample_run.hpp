// A run small enough that a test can damage every byte of its checkpoint.
#pragma once

#include "parameters.hpp"
#include "restart/bytes.hpp"
#include "restart/keeper.hpp"
#include "support/files.hpp"

/// Appends the checksum that ends a checkpoint.
inline std::string with_checksum(const std::string& bytes) {
  const std::uint32_t crc = train::crc32(train::bytes_of(bytes));
  return bytes + std::string{reinterpret_cast<const char*>(&crc), sizeof crc};
}

/// data/version-1.safetensors holds this run's `checkpoint(7)`, so its values must not change.
struct SampleRun {
  explicit SampleRun(const std::string& text = "a step, and then a step.\n")
      : corpus{folder.write("text.txt", text)} {
    options.config = {1, 2, 2, 3, 4, corpus.vocabulary(), 0.25F};
    options.recipe = {.steps = 20, .micro_batches = 2, .peak_rate = 0.5F};
    options.seed = 18446744073709551557U;
    options.checkpoint = folder / "run.safetensors";
    options.resume = true;
  }

  /// Element i of a parameter is `step + i / 4` plus the sum of its name's bytes. Its mean is the
  /// negative of that, and its variance the double.
  train::Checkpoint checkpoint(std::int64_t step) const {
    const train::Parameters parameters{options.config};
    const std::vector<float> zeros(parameters.size);
    train::ModelState model{zeros, zeros, zeros, step - 1};
    for (const train::Parameter& parameter : parameters.unpadded()) {
      auto value = static_cast<float>(step);
      for (const char c : parameter.name) value += c;
      for (std::int64_t i = parameter.offset; i < parameter.offset + parameter.size(); ++i) {
        model.weights[i] = value;
        model.mean[i] = -value;
        model.variance[i] = 2 * value;
        value += 0.25F;
      }
    }
    return {model, {step, step, options.seed, {0.1 + 0.2, 3, 1. / 3}}};
  }

  void save(std::int64_t step) const { train::Keeper{options, corpus}.save(checkpoint(step)); }
  train::Resumed read() const {
    return train::read_checkpoint(options.checkpoint, {options, corpus});
  }

  ScratchFolder folder;
  train::Corpus corpus;
  train::Options options;
};
