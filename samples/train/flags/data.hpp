#pragma once

#include <map>

#include "flags/flags.hpp"
#include "options.hpp"

namespace train {

/// The build writes it beside the libraries.
inline std::string default_corpus() {
  std::error_code ignored;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  return program.parent_path().parent_path() / "lib/stepgraph/corpus.txt";
}

inline void add_data_flags(Flags& flags, Options& options) {
  static const std::map<std::string, Format> formats{{"auto", Format::automatic},
                                                     {"text", Format::text},
                                                     {"llm.c", Format::llmc},
                                                     {"nanogpt", Format::nanogpt}};
  flags.heading("Data");
  flags.file("--data", options.data,
             "Text, or llm.c or nanoGPT tokens (default: stepgraph's own text)");
  flags
      .add_option_function<std::string>(
          "--data-format", [&](const std::string& name) { options.format = formats.at(name); },
          "auto takes a headerless .bin file as nanogpt")
      ->default_str("auto")
      ->transform(CLI::IsMember(formats, CLI::ignore_case));
  flags.add_option("--vocab", options.vocabulary, "A token file's vocabulary (default: by format)")
      ->check(between(1, 1 << 20));
  flags
      .with_default("--val-every", options.validate_every,
                    "Steps between validations; 0: at the end")
      ->check(between(0, many));
  flags
      .with_default("--val-batches", options.validation_batches,
                    "At most this many in a validation")
      ->check(between(1, 1e9));
  flags.after_reading([&] {
    if (options.data.empty()) options.data = default_corpus();
  });
}

}  // namespace train
