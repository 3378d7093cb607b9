#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>

namespace train {

/// The names of `--keep-best` and `--keep-last`. Beside run.safetensors, they are
/// run.best.safetensors and run.step-N.safetensors. The folder is the only record of them.
class KeptFiles {
 public:
  explicit KeptFiles(const std::string& checkpoint);

  std::filesystem::path best() const { return named("best"); }
  std::filesystem::path of_step(std::int64_t step) const;
  /// The step whose file has this name, or 0.
  std::int64_t step_named(const std::string& name) const;
  /// Those that have a file.
  std::set<std::int64_t> steps() const;

  /// Removes all but the latest `count` of those up to `step`. Later ones are from before the
  /// user went back to an older checkpoint, and must not push the new ones out.
  void prune(std::int64_t step, int count) const;

  /// A new run would replace or remove those of an earlier one, so these throw if there are any.
  void require_no_best() const;
  void require_no_steps() const;

 private:
  std::filesystem::path named(const std::string& label) const;

  std::filesystem::path checkpoint_;
};

}  // namespace train
