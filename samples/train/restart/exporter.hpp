#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "options.hpp"
#include "restart/locked_file.hpp"
#include "tokenizer/tokenizer.hpp"

namespace train {

/// Writes the folder of `--export`, which transformers' GPT2LMHeadModel loads. Without that flag,
/// and on any rank but the leading one, it does nothing.
class Exporter {
 public:
  /// Makes the folder and locks it now, so that a run does not fail after hours of training.
  /// Throws if a file would be replaced, unless the run `is_resumed` and the export has its
  /// `origin`. `options` and `tokenizer` must outlive the exporter.
  Exporter(const Options& options, const Tokenizer& tokenizer, bool is_resumed = false,
           std::string origin = {});

  /// `weights` is flat, as `Parameters` lays it out. Each file appears whole or not at all.
  void write(std::span<const float> weights);

 private:
  /// The names and contents of all files but the weights.
  std::map<std::string, std::string> small_files() const;

  const Config& config_;
  const Tokenizer& tokenizer_;
  std::filesystem::path folder_;
  std::string origin_;
  std::optional<LockedFile> model_;
};

}  // namespace train
