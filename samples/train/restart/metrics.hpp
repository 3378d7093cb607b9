#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "restart/descriptor.hpp"

namespace train {

/// The JSON Lines of `--metrics`. With an empty path it does nothing.
class Metrics {
 public:
  /// Keeps the whole lines of the first `steps_done` steps, and drops the rest of the file, which
  /// this run will write again. Throws if another process is writing to it.
  Metrics(const std::string& path, std::int64_t steps_done);

  /// Steps count from 1. A line for a step that was already done at the start is left out.
  /// A `loss` that is not finite marks a skipped update.
  void add_step(std::int64_t step, float loss, float rate, double ms);
  void add_validation(std::int64_t step, double loss);

  /// Writes the lines added so far.
  void flush();
  /// Also waits for the disk, so that a checkpoint is never ahead of the lines.
  void sync();

 private:
  std::optional<Descriptor> file_;
  std::int64_t steps_done_;
  std::string pending_;
};

}  // namespace train
