// The checkpoint format, which docs/checkpoints.md specifies. Every released version of it must
// stay readable.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/record.hpp"
#include "options.hpp"
#include "restart/locked_file.hpp"
#include "restart/safetensors.hpp"
#include "restart/state.hpp"

namespace train {

/// What a checkpoint records about the run that wrote it.
struct RunDescription {
  /// The header of a much deeper model would be too long for `Safetensors` to read back.
  static constexpr int most_layers = 200;

  RunDescription(const Options& options, const Corpus& corpus);

  /// `identity`, both recipes and `data`.
  Metadata settings() const;
  /// Sets `origin`. The weights are empty if the seed gives them.
  void begin_with(const std::vector<float>& first_weights);

  Config config;
  Metadata identity;         ///< Must be the same to resume.
  Metadata recipe;           ///< May change.
  Metadata optional_recipe;  ///< The same, but files of earlier releases lack these.
  DataRecord data;
  std::int64_t val_sequences;  ///< Their number decides where they lie.
  bool keeps_best;
  /// Tells this run's files from those of another with the same `identity`. It is a checksum of how
  /// the run began, so a resumed run takes its checkpoint's. It is not random, because an unbroken
  /// run and a resumed one write the same bytes.
  std::string origin;
};

/// Throws, and leaves the file alone, if a number in the model is not finite. `val_loss` is that
/// of these very weights, if they were validated.
void write_checkpoint(LockedFile& file, const RunDescription& run, const Checkpoint& checkpoint,
                      std::optional<double> val_loss = {});

struct Resumed {
  Checkpoint checkpoint;
  std::vector<std::string> changes;  ///< One for each part of the recipe that differs.
  std::optional<double> val_loss;
  std::string origin;
};

/// Throws, naming the file and the cause, if it is damaged or belongs to another run.
Resumed read_checkpoint(const std::string& path, const RunDescription& run);
/// Reads only the header. Nothing unless its step was validated, on the data that `run` validates
/// on.
std::optional<double> read_val_loss(const std::string& path, const RunDescription& run);

/// Reads only the header. Throws unless this very run wrote the checkpoint.
void require_own_checkpoint(const std::string& path, const RunDescription& run);

// The model in a checkpoint, whichever run wrote it.
bool is_checkpoint(const Safetensors& file);
Config checkpoint_shape(const Safetensors& file);
/// `config` may have a shorter context than the file.
std::vector<float> checkpoint_weights(const Safetensors& file, const Config& config);

}  // namespace train
