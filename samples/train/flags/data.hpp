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
  static const std::map<std::string, Format> formats{
      {"auto", Format::automatic},  {"text", Format::text},      {"llm.c", Format::llmc},
      {"nanogpt", Format::nanogpt}, {"uint16", Format::nanogpt}, {"uint32", Format::uint32},
      {"uint64", Format::uint64}};
  static const std::map<std::string, Order> orders{{name_of(Order::random), Order::random},
                                                   {name_of(Order::epochs), Order::epochs}};
  flags.heading("Data");
  flags
      .add_option("--data", options.data,
                  "Text or tokens: files, folders, globs or @lists (default: stepgraph's own text)")
      ->type_name("PATH");
  flags
      .add_option("--val-data", options.validation_data,
                  "The same, to validate on (default: shards named val, else the last tenth)")
      ->type_name("PATH");
  flags
      .add_option_function<std::string>(
          "--data-order", [&](const std::string& name) { options.order = orders.at(name); },
          "epochs draws each sequence once in turn (default: random for one file, else epochs)")
      ->transform(CLI::IsMember(orders, CLI::ignore_case));
  flags
      .add_option_function<std::string>(
          "--data-format", [&](const std::string& name) { options.format = formats.at(name); },
          "auto takes a headerless .bin file as nanogpt, which is uint16")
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
    std::erase(options.data, "");
    std::erase(options.validation_data, "");
    flags.require("--val-data", !options.validation_data.empty(), "a path");
    if (options.data.empty()) options.data = {default_corpus()};
  });
}

}  // namespace train
