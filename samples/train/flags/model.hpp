#pragma once

#include <memory>
#include <optional>

#include "flags/flags.hpp"
#include "options.hpp"

namespace train {

/// A flag whose default is the preset's value of `field`.
template <class Part, class Value>
CLI::Option* add_preset_flag(Flags& flags, const char* name, Part& part, Value Part::* field,
                             const char* help) {
  const auto given = std::make_shared<std::optional<Value>>();
  flags.after_reading([given, &part, field] { part.*field = given->value_or(part.*field); });
  return flags.add_option(name, *given, help);
}

inline void add_shape_flags(Flags& flags, Options& options) {
  flags.heading("Model (defaults: by preset)");
  flags.with_default("--preset", options.preset, "The model's size and its recipe")
      ->transform(CLI::IsMember(preset_names(), CLI::ignore_case));
  flags.after_reading([&] {
    const Preset preset = preset_named(options.preset);
    options.config = preset.config;
    options.recipe = preset.recipe;
  });
  const auto add = [&](const char* name, int Config::* field, const char* help, double most) {
    add_preset_flag(flags, name, options.config, field, help)->check(between(1, most));
  };
  add("--layers", &Config::layers, "Transformer blocks", 1024);
  add("--heads", &Config::heads, "Attention heads", 1024);
  add("--width", &Config::width, "Numbers for each token in the residual stream", 1 << 16);
  add("--context", &Config::context, "Tokens in a sequence", 1 << 17);
  add("--batch", &Config::batch, "Sequences in a micro-batch", 4096);
  add_preset_flag(flags, "--dropout", options.config, &Config::dropout, "Dropout probability")
      ->check(between(0, .99));
  flags.add_flag("--recompute")->description("Keep only each block's input for the backward pass");
  flags.after_reading([&] { options.config.recomputes = flags.has("--recompute"); });
}

inline void add_recipe_flags(Flags& flags, Options& options) {
  flags.heading("Training (defaults: by preset)");
  const auto add = [&](const char* name, auto field, const char* help, double low, double high) {
    add_preset_flag(flags, name, options.recipe, field, help)->check(between(low, high));
  };
  add("--steps", &Recipe::steps, "Optimizer steps", 1, many);
  add("--accumulate", &Recipe::micro_batches, "Micro-batches in a step", 1, 1024);
  add("--learning-rate", &Recipe::peak_rate, "The schedule's peak", 0, 1e3);
  add("--warmup-steps", &Recipe::warm_up_steps, "Steps until the peak rate", 0, many);
  add("--final-rate-share", &Recipe::final_share, "The last rate over the peak; 1: no decay", 0, 1);
  add("--weight-decay", &Recipe::weight_decay, "AdamW's, of matrices only", 0, 1e3);
  add("--beta1", &Recipe::beta1, "AdamW's decay of the mean", 0, .99999);
  add("--beta2", &Recipe::beta2, "AdamW's decay of the variance", 0, .99999);
  add("--epsilon", &Recipe::epsilon, "What AdamW adds to its divisor", 1e-20, 1);
  add("--clip-norm", &Recipe::clip_norm, "The gradients' largest norm; 0: any", 0, 1e9);
  flags.with_default("--seed", options.seed, "For weights, batches and dropout")
      ->check(between(0, 2e19));
}

}  // namespace train
