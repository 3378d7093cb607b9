#include "config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>
#include <utility>

namespace train {
namespace {

constexpr Preset gpt2_of(int layers, int heads, int batch, float peak_rate) {
  return {{.layers = layers,
           .heads = heads,
           .width = 64 * heads,
           .context = 1024,
           .batch = batch,
           .vocabulary = 50257},
          {.steps = 1000, .peak_rate = peak_rate, .beta2 = 0.95F}};
}

constexpr std::pair<const char*, Preset> presets[] = {
    {"tiny",
     {{.layers = 4, .heads = 4, .width = 128, .context = 64, .batch = 12},
      {.steps = 2000, .peak_rate = 1e-3F}}},
    {"small",
     {{.layers = 6, .heads = 6, .width = 384, .context = 256, .batch = 64},
      {.steps = 5000, .peak_rate = 1e-3F}}},
    {"gpt2", gpt2_of(12, 12, 16, 6e-4F)},
    {"gpt2-medium", gpt2_of(24, 16, 16, 3e-4F)},
    {"gpt2-large", gpt2_of(36, 20, 8, 2.5e-4F)},
    {"gpt2-xl", gpt2_of(48, 25, 8, 2e-4F)}};

}  // namespace

float Recipe::rate_at(std::int64_t step) const {
  if (step < warm_up_steps) {
    return peak_rate * static_cast<float>(step + 1) / static_cast<float>(warm_up_steps);
  }
  const double progress = static_cast<double>(step - warm_up_steps) /
                          static_cast<double>(std::max<std::int64_t>(steps - warm_up_steps, 1));
  const double height = (1 + std::cos(std::numbers::pi * progress)) / 2;
  return peak_rate * static_cast<float>(std::lerp(double{final_share}, 1., height));
}

double Config::flops_per_token() const {
  return 6. * width * (layers * (12. * width + 2. * context) + vocabulary);
}

void require_valid(const Config& config, int parts) {
  const auto require = [](bool holds, const std::string& cause) {
    if (!holds) throw std::invalid_argument{cause};
  };
  const int size = config.width / config.heads;
  require(config.width % config.heads == 0,
          fmt::format("{} heads do not divide a width of {}", config.heads, config.width));
  require(size % 8 == 0 && size <= Config::largest_head,
          fmt::format("a width of {} gives {} heads {} numbers each, and attention takes multiples "
                      "of 8 up to {}",
                      config.width, config.heads, size, Config::largest_head));
  require(config.width <= Config::largest_width,
          fmt::format("a width of {} is over the layer norm's limit of {}", config.width,
                      Config::largest_width));
  require(
      config.heads % parts == 0,
      fmt::format("{} tensor-parallel ranks cannot share {} heads evenly", parts, config.heads));
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const auto& [name, preset] : presets) names.emplace_back(name);
  return names;
}

Preset preset_named(const std::string& name) {
  for (const auto& [known, preset] : presets) {
    if (known == name) return preset;
  }
  throw std::invalid_argument{fmt::format("there is no preset '{}'", name)};
}

void fit_vocabulary(Config& config, int needed) {
  if (config.vocabulary > 0 && needed > config.rows()) {
    throw std::invalid_argument{
        fmt::format("the data has a vocabulary of {}, and this preset holds at most {}", needed,
                    config.rows())};
  }
  config.vocabulary = std::max(config.vocabulary, needed);
}

}  // namespace train
