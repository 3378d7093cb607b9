#pragma once

#include "flags/flags.hpp"
#include "flags/stored_model.hpp"
#include "options.hpp"

namespace train {

inline void check_load_flags(const Flags& flags, Options& options) {
  for (const char* flag : {"--init-from", "--checkpoint", "--metrics", "--steps", "--learning-rate",
                           "--dot", "--plan", "--verify", "--profile", "--fake-world",
                           "--record-memory-history", "--memory-snapshot-path"}) {
    flags.require(flag, false, "a run that trains, and --load does not; see --init-from");
  }
  options.evaluates = flags.has("--data");
  for (const char* flag : {"--summary", "--val-data"}) {
    flags.require(flag, options.evaluates, "--data when it is given with --load");
  }
  flags.require("--load", options.evaluates || options.sample_tokens > 0 || flags.has("--export"),
                "--sample, --data or --export");
}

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
  flags.add_flag("--keep-best", options.keeps_best,
                 "Also keep the checkpoint with the lowest validation loss");
  flags.add_option("--keep-last", options.keep_last, "Also keep this many of the latest ones")
      ->check(between(1, 1e9));
  flags
      .add_option("--init-from", options.init_from,
                  "Start from the weights and shape of a checkpoint or a Hugging Face GPT-2")
      ->type_name("PATH");
  flags.add_option("--load", options.load, "Only sample, evaluate or export such weights")
      ->type_name("PATH");
  flags.add_option("--export", options.export_folder, "Write the final model for transformers")
      ->type_name("FOLDER");
  flags.file("--metrics", options.metrics, "Write each step's loss as JSON Lines")
      ->check(writable());
  flags.file("--summary", options.summary, "Write the run's figures as JSON")->check(writable());
  flags.after_reading([&] {
    for (const char* flag : {"--resume", "--checkpoint-every", "--keep-best", "--keep-last"}) {
      flags.require(flag, !options.checkpoint.empty(), "--checkpoint");
    }
    flags.require("--init-from", !options.init_from.empty(), "a path");
    flags.require("--load", !options.load.empty(), "a path");
    flags.require("--export", !options.export_folder.empty(), "a path");
    flags.require("--export", !flags.has("--fake-world"), "a run without --fake-world");
    if (flags.has("--load")) check_load_flags(flags, options);
    find_stored_model(flags, options);
  });
}

inline void add_sample_flags(Flags& flags, Options& options) {
  flags.heading("Sampling");
  flags.with_default("--sample", options.sample_tokens, "Tokens to generate at the end")
      ->check(between(0, 1e9));
  flags.add_option("--prompt", options.prompt, "What the sample starts with");
  flags
      .with_default("--temperature", options.temperature,
                    "Of the sample; 0 takes the likeliest token")
      ->check(between(0, 1e3));
  flags.with_default("--top-k", options.top_k, "Draw among this many likeliest tokens; 0: all")
      ->check(between(0, 1e9));
  flags
      .add_option("--tokenizer", options.tokenizer,
                  "GPT-2's vocab.json or tokenizer.json, or its folder: text in place of ids")
      ->type_name("PATH");
}

}  // namespace train
