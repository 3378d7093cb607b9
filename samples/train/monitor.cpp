#include "monitor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "parameters.hpp"

namespace train {
namespace {

double tokens_per_second(const Options& options, double ms_per_step) {
  return 1e3 * options.config.context * static_cast<double>(options.sequences_per_step()) /
         ms_per_step;
}

/// Model FLOP utilisation, if the card's peak is known.
std::optional<double> peak_share(const Options& options, double ms_per_step) {
  if (!options.peak_tflops) return {};
  return tokens_per_second(options, ms_per_step) * options.config.flops_per_token() /
         (*options.peak_tflops * 1e12 * options.world.size);
}

void write_summary(const std::string& path, const nlohmann::ordered_json& summary) {
  std::ofstream file{path};
  file << summary.dump(2) << '\n';
  file.close();
  if (!file) throw std::runtime_error{"could not write " + path};
}

}  // namespace

// FNV-1a over 32-bit words, with a rotation so that high bits reach low ones.
std::string hash_of(std::span<const float> weights) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const float weight : weights) {
    hash = std::rotl((hash ^ std::bit_cast<std::uint32_t>(weight)) * 0x100000001b3U, 23);
  }
  return fmt::format("{:016x}", hash);
}

void report_validation(const Options& options, std::span<const float> weights, double loss) {
  if (!std::isfinite(loss)) {
    throw std::runtime_error{fmt::format("the validation loss is {}", loss)};
  }
  fmt::print("validation loss {:.4f}\n", loss);
  if (options.summary.empty()) return;
  write_summary(options.summary, {{"parameters", Parameters{options.config}.count()},
                                  {"val_loss", loss},
                                  {"weights_hash", hash_of(weights)}});
}

Monitor::Monitor(const Options& options, Clock::time_point process_start, const Progress& start)
    : options_{options},
      process_start_{process_start},
      window_start_{Clock::now()},
      first_step_{start.step},
      window_first_{start.step},
      losses_{start.losses},
      metrics_{options.metrics, start.step} {}

bool Monitor::wants_validation(std::int64_t done) const {
  return done == options_.recipe.steps ||
         (options_.validate_every > 0 && done % options_.validate_every == 0);
}

bool Monitor::ends_window(std::int64_t done) const {
  const std::int64_t window = std::clamp<std::int64_t>(options_.recipe.steps / 10, 1, 50);
  return done == first_step_ + opening_steps || done % window == 0 ||
         done % options_.log_every == 0 || wants_validation(done);
}

void Monitor::add_loss(std::int64_t step, float loss, float gradient_norm) {
  if (step % options_.log_every == 0) losses_ = {.best_validation = losses_.best_validation};
  const bool skipped = !std::isfinite(gradient_norm);
  window_losses_.push_back(skipped ? NAN : loss);
  skips_in_a_row_ = skipped ? skips_in_a_row_ + 1 : 0;
  if (!skipped) {
    losses_.sum += loss;
    ++losses_.count;
    return;
  }
  ++skips_;
  if (skips_in_a_row_ == std::min(most_skips_in_a_row, options_.recipe.steps)) {
    throw std::runtime_error{fmt::format(
        "every update from step {} to {} was skipped, because no gradient was finite; try a lower "
        "--learning-rate",
        step + 2 - skips_in_a_row_, step + 1)};
  }
  fmt::print("step {}  skipped: its gradient is not finite\n", step + 1);
}

void Monitor::end_window(std::int64_t done, Clock::time_point now) {
  const double ms = std::chrono::duration<double, std::milli>{now - window_start_}.count() /
                    static_cast<double>(done - window_first_);
  if (window_first_ >= first_step_ + opening_steps) {
    window_ms_.push_back(ms);
    steady_seconds_ += std::chrono::duration<double>{now - window_start_}.count();
  } else {
    opening_ms_ = ms;
    first_replay_seconds_ = std::chrono::duration<double>{now - process_start_}.count();
  }
  for (std::int64_t step = window_first_; const float loss : window_losses_) {
    metrics_.add_step(step + 1, loss, options_.recipe.rate_at(step), ms);
    ++step;
  }
  metrics_.flush();
  window_losses_.clear();
  window_first_ = done;
  window_start_ = now;

  const std::int64_t steps = options_.recipe.steps;
  if (done % options_.log_every != 0 && done != steps) return;
  const std::int64_t left = std::llround(static_cast<double>(steps - done) * ms / 1e3);
  const std::optional<double> share = peak_share(options_, ms);
  fmt::print(
      "step {:>{}}/{}  loss {:.4f}  {:.3f} ms/step  {:.0f} tokens/s  {}{}:{:02}:{:02} left\n", done,
      fmt::formatted_size("{}", steps), steps, train_loss(), ms, tokens_per_second(options_, ms),
      share ? fmt::format("{:.1f}% of peak  ", 100 * *share) : "", left / 3600, left / 60 % 60,
      left % 60);
  std::fflush(stdout);
}

void Monitor::add_validation(std::int64_t done, double loss) {
  if (!std::isfinite(loss)) {
    throw std::runtime_error{fmt::format("the validation loss is {} at step {}", loss, done)};
  }
  val_loss_ = loss;
  losses_.best_validation = std::min(loss, losses_.best_validation.value_or(loss));
  metrics_.add_validation(done, loss);
  metrics_.flush();
  fmt::print("step {}  validation loss {:.4f}\n", done, loss);
  std::fflush(stdout);
  restart_clock();
}

const Losses& Monitor::settle() {
  metrics_.sync();
  return losses_;
}

double Monitor::ms_per_step() const {
  if (window_ms_.empty()) return opening_ms_;
  std::vector<double> sorted = window_ms_;
  std::ranges::sort(sorted);
  return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

void Monitor::finish(std::span<const float> weights, const MemoryFigures& memory) const {
  const double best = losses_.best_validation.value_or(val_loss_);
  fmt::print("{} in {} mode: {:.3f} ms/step, validation loss {:.4f} (best {:.4f})\n",
             options_.preset, options_.mode, ms_per_step(), val_loss_, best);
  if (options_.summary.empty()) return;
  nlohmann::ordered_json summary{{"preset", options_.preset},
                                 {"mode", options_.mode},
                                 {"steps", options_.recipe.steps},
                                 {"parameters", Parameters{options_.config}.count()},
                                 {"ms_per_step", ms_per_step()},
                                 {"tokens_per_s", tokens_per_second(options_, ms_per_step())},
                                 {"ranks", options_.world.size},
                                 {"skipped_updates", skips_},
                                 {"first_replay_s", first_replay_seconds_},
                                 {"train_loss", train_loss()},
                                 {"val_loss", val_loss_},
                                 {"best_val_loss", best},
                                 {"weights_hash", hash_of(weights)},
                                 {"live_peak_bytes", memory.live_peak_bytes},
                                 {"reserved_bytes", memory.reserved_bytes},
                                 {"lasting_bytes", memory.lasting_bytes},
                                 {"steady_s", steady_seconds_},
                                 {"tensor_parallel", options_.layout.parts},
                                 {"optimizer_bytes", memory.optimizer_bytes}};
  if (const auto share = peak_share(options_, ms_per_step())) summary["peak_share"] = *share;
  write_summary(options_.summary, summary);
}

}  // namespace train
