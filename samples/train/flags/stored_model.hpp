// With `--init-from` or `--load`, a file gives the defaults of the shape's flags.
#pragma once

#include "flags/flags.hpp"
#include "options.hpp"

namespace train {

/// Must come before the preset is applied.
inline void find_stored_model(const Flags& flags, Options& options) {
  std::string path = options.load.empty() ? options.init_from : options.load;
  if (path.empty()) return;
  // A restart must not depend on the first weights, which may be gone by then.
  if (options.resume && std::filesystem::exists(options.checkpoint)) path = options.checkpoint;
  options.stored = describe_model(path);
  if (!flags.has("--preset")) options.preset = preset_for(options.stored->shape);
}

/// Must come after the shape's flags are applied, and before the shape is checked.
inline void adopt_stored_shape(Flags& flags, Options& options) {
  flags.after_reading([&] {
    if (!options.stored) return;
    const StoredModel& stored = *options.stored;
    const auto is_stated = [&](const char* flag) {
      return flags.has(flag) || flags.has("--preset");
    };
    const auto adopt = [&](const char* flag, int Config::* field, bool may_be_less = false) {
      int& value = options.config.*field;
      const int found = stored.shape.*field;
      if (!is_stated(flag)) value = found;
      if (value == found || (may_be_less && value < found)) return;
      const std::string source = flags.has(flag) ? "" : " of --preset " + options.preset;
      throw CLI::ValidationError{fmt::format(
          "{} {}{} does not fit {}, which has {}; without flags, the shape is the file's", flag,
          value, source, stored.path, found)};
    };
    // Only at the widths of the published GPT-2s do the heads go without saying.
    const bool is_published =
        options.config.vocabulary > 0 && options.config.width == stored.shape.width;
    if (stored.shape.heads == 0 && !is_published && !is_stated("--heads")) {
      throw CLI::ValidationError{
          fmt::format("{} has no config.json with n_head, so it needs --heads", stored.path)};
    }
    adopt("--layers", &Config::layers);
    adopt("--width", &Config::width);
    if (stored.shape.heads > 0) adopt("--heads", &Config::heads);
    adopt("--context", &Config::context, true);
    options.config.vocabulary = stored.shape.vocabulary;
  });
}

}  // namespace train
