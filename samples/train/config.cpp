#include "config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

namespace train {

float Recipe::rate_at(std::int64_t step) const {
  if (step < warm_up_steps) {
    return peak_rate * static_cast<float>(step + 1) / static_cast<float>(warm_up_steps);
  }
  const double progress = static_cast<double>(step - warm_up_steps) /
                          static_cast<double>(std::max<std::int64_t>(steps - warm_up_steps, 1));
  return peak_rate * static_cast<float>(0.55 + 0.45 * std::cos(std::numbers::pi * progress));
}

Preset preset_named(const std::string& name) {
  if (name == "tiny") {
    return {{.layers = 4, .heads = 4, .width = 128, .context = 64, .batch = 12},
            {.steps = 2000, .peak_rate = 1e-3F}};
  }
  if (name == "small") {
    return {{.layers = 6, .heads = 6, .width = 384, .context = 256, .batch = 64},
            {.steps = 5000, .peak_rate = 1e-3F}};
  }
  if (name == "gpt2") {
    return {{.layers = 12,
             .heads = 12,
             .width = 768,
             .context = 1024,
             .batch = 16,
             .vocabulary = 50257},
            {.steps = 1000, .peak_rate = 6e-4F, .beta2 = 0.95F}};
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
