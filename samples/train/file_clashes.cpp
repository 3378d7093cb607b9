#include "file_clashes.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <vector>

#include "data/file_list.hpp"
#include "restart/kept_files.hpp"
#include "tokenizer/byte_pairs.hpp"

namespace train {
namespace {

namespace fs = std::filesystem;

/// A file that a flag reads or writes. It need not exist yet.
struct FileClaim {
  std::string flag;
  fs::path path;
};

fs::path real_path(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(fs::absolute(path), error);
  return error ? path : real;
}

bool is_a_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::vector<FileClaim> input_claims(const Options& options) {
  std::vector<FileClaim> claims;
  for (const auto& [flag, names] :
       {std::pair{"--data", options.data}, {"--val-data", options.validation_data}}) {
    const FileList files = list_files(names, options.format);
    for (const std::string& path : files.shards) claims.push_back({flag, path});
    for (const std::string& path : files.lists) claims.push_back({flag, path});
  }
  const auto add = [&](const char* flag, fs::path path, const auto& names_beside) {
    if (path.empty()) return;
    claims.push_back({flag, path});
    if (!is_a_folder(path)) path.remove_filename();
    for (const char* name : names_beside) claims.push_back({flag, path / name});
  };
  add("--tokenizer", options.tokenizer, tokenizer_file_names);
  for (const auto& [flag, path] :
       {std::pair{"--init-from", options.init_from}, {"--load", options.load}}) {
    add(flag, path, std::vector{"config.json"});
    if (!is_a_folder(path)) continue;
    add(flag, path, std::vector{"model.safetensors"});
    add(flag, path, tokenizer_file_names);
  }
  return claims;
}

/// What the export and the checkpoint write under other names than their flags'. Those two see to
/// it themselves that these replace no input. Of the steps to come, only `output`'s matters.
std::vector<FileClaim> implied_claims(const Options& options, const fs::path& output) {
  std::vector<FileClaim> claims;
  if (const fs::path folder = options.export_folder; !folder.empty()) {
    for (const char* name : {"model.safetensors", "config.json"}) {
      claims.push_back({"--export", folder / name});
    }
    for (const char* name : tokenizer_file_names) claims.push_back({"--export", folder / name});
  }
  const KeptFiles kept{options.checkpoint};
  if (options.keeps_best) claims.push_back({"--keep-best", kept.best()});
  if (options.keep_last > 0) {
    std::set<std::int64_t> steps = kept.steps();
    if (const std::int64_t step = kept.step_named(output.filename())) steps.insert(step);
    for (const std::int64_t step : steps) claims.push_back({"--keep-last", kept.of_step(step)});
  }
  return claims;
}

}  // namespace

std::optional<std::string> find_file_clash(const Options& options) {
  const FileClaim outputs[] = {{"--export", options.export_folder},
                               {"--checkpoint", options.checkpoint},
                               {"--metrics", options.metrics},
                               {"--summary", options.summary},
                               {"--dot", options.dot},
                               {"--plan", options.plan}};
  std::vector<FileClaim> claims = input_claims(options);
  for (FileClaim& claim : claims) claim.path = real_path(claim.path);
  for (const auto& [flag, path] : outputs) {
    std::error_code ignored;
    if (path.empty() || fs::is_other(path, ignored)) continue;
    const fs::path real = real_path(path);
    // A checkpoint is renamed into place, which leaves its hard links as they are.
    const bool writes_through = flag != "--checkpoint";
    std::vector<FileClaim> others = implied_claims(options, real);
    for (FileClaim& other : others) other.path = real_path(other.path);
    others.insert(others.begin(), claims.begin(), claims.end());
    for (const FileClaim& other : others) {
      if (other.path == real || (writes_through && fs::equivalent(other.path, real, ignored))) {
        return fmt::format("{} and {} are both {}", other.flag, flag, path.string());
      }
    }
    claims.push_back({flag, real});
  }
  return {};
}

}  // namespace train
