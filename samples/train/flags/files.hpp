#pragma once

#include "flags/flags.hpp"
#include "options.hpp"

namespace train {

inline void add_file_flags(Flags& flags, Options& options) {
  flags.heading("Checkpoints and results");
  flags
      .file("--checkpoint", options.checkpoint,
            "Save the run: on a period, on a signal and at the end")
      ->check(writable());
  flags
      .with_default("--checkpoint-every", options.checkpoint_every, "Steps in that period; 0: none")
      ->check(between(0, many));
  flags.add_flag("--resume", options.resume, "Go on from the checkpoint, if it exists yet");
  flags
      .add_option("--init-from", options.init_from,
                  "Start from a Hugging Face GPT-2; makes gpt2 the default preset")
      ->type_name("PATH");
  flags.file("--metrics", options.metrics, "Write each step's loss as JSON Lines")
      ->check(writable());
  flags.file("--summary", options.summary, "Write the run's figures as JSON")->check(writable());
  flags.after_reading([&] {
    for (const char* flag : {"--resume", "--checkpoint-every"}) {
      flags.require(flag, !options.checkpoint.empty(), "--checkpoint");
    }
    flags.require("--init-from", !options.init_from.empty(), "a path");
    if (!options.init_from.empty() && !flags.has("--preset")) options.preset = "gpt2";
  });
}

inline void add_sample_flags(Flags& flags, Options& options) {
  flags.heading("Sampling");
  flags.with_default("--sample", options.sample_tokens, "Tokens to generate after training")
      ->check(between(0, 1e9));
  flags.add_option("--prompt", options.prompt, "What the sample starts with");
  flags
      .with_default("--temperature", options.temperature,
                    "Of the sample; 0 takes the likeliest token")
      ->check(between(0, 1e3));
}

}  // namespace train
