// Progress lines, timing, metrics, and the summary of a run.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "options.hpp"
#include "restart/metrics.hpp"
#include "restart/state.hpp"

namespace train {

/// Equal for equal bits.
std::string hash_of(std::span<const float> weights);

/// The closing line and the summary of `--load`, which does not train.
void report_validation(const Options& options, std::span<const float> weights, double loss);

struct MemoryFigures {
  std::size_t live_peak_bytes = 0;
  std::size_t reserved_bytes = 0;
  std::size_t lasting_bytes = 0;
  std::size_t optimizer_bytes = 0;
};

/// The host runs ahead of the GPU, so one step's wall time says little. Steps are timed in short
/// windows instead, each of which ends when its last loss has arrived.
class Monitor {
 public:
  using Clock = std::chrono::steady_clock;

  /// The warm-up and the capture, which are not steady.
  static constexpr std::int64_t opening_steps = 4;

  static constexpr std::int64_t most_skips_in_a_row = 25;

  /// `options` must outlive the monitor.
  Monitor(const Options& options, Clock::time_point process_start, const Progress& start = {});

  /// These take the number of steps done so far.
  bool ends_window(std::int64_t done) const;
  bool wants_validation(std::int64_t done) const;

  /// A `gradient_norm` that is not finite means a skipped update. Throws when none is being
  /// applied.
  void add_loss(std::int64_t step, float loss, float gradient_norm = 0);
  void end_window(std::int64_t done, Clock::time_point now = Clock::now());
  void add_validation(std::int64_t done, double loss);
  /// Leaves the time since the last window's end out of the next one.
  void restart_clock(Clock::time_point now = Clock::now()) { window_start_ = now; }

  /// What a checkpoint keeps of this. The metrics so far are on disk when it returns.
  const Losses& settle();

  /// The median over the steady windows, or over all in a run too short to have any.
  double ms_per_step() const;
  /// Prints the closing line, and writes the summary file if one was asked for.
  void finish(std::span<const float> weights, const MemoryFigures& memory) const;

 private:
  double train_loss() const { return losses_.sum / static_cast<double>(losses_.count); }

  const Options& options_;
  Clock::time_point process_start_;
  Clock::time_point window_start_;
  std::int64_t first_step_;
  std::int64_t window_first_;
  std::vector<float> window_losses_;
  double opening_ms_ = 0;
  double first_replay_seconds_ = 0;
  std::vector<double> window_ms_;
  double steady_seconds_ = 0;
  std::int64_t skips_ = 0;
  std::int64_t skips_in_a_row_ = 0;
  Losses losses_;
  double val_loss_ = 0;
  Metrics metrics_;
};

}  // namespace train
