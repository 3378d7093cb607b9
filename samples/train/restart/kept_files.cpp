#include "restart/kept_files.hpp"

#include <fmt/format.h>

#include <charconv>
#include <stdexcept>

namespace train {

namespace fs = std::filesystem;

namespace {

[[noreturn]] void refuse_leftover(const fs::path& path) {
  throw std::runtime_error{fmt::format(
      "{}: it was kept by an earlier run; move it, or choose another name for --checkpoint",
      path.string())};
}

}  // namespace

// They lie beside the real file, because a hard link cannot leave its file system.
KeptFiles::KeptFiles(const std::string& checkpoint) {
  if (!checkpoint.empty()) checkpoint_ = fs::weakly_canonical(fs::absolute(checkpoint));
}

fs::path KeptFiles::named(const std::string& label) const {
  return checkpoint_.parent_path() / fmt::format("{}.{}{}", checkpoint_.stem().string(), label,
                                                 checkpoint_.extension().string());
}

fs::path KeptFiles::of_step(std::int64_t step) const { return named(fmt::format("step-{}", step)); }

std::int64_t KeptFiles::step_named(const std::string& name) const {
  const std::string prefix = checkpoint_.stem().string() + ".step-";
  if (!name.starts_with(prefix)) return 0;
  std::int64_t step = 0;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
  return step > 0 && name == of_step(step).filename() ? step : 0;
}

std::set<std::int64_t> KeptFiles::steps() const {
  std::set<std::int64_t> found;
  for (const fs::directory_entry& entry : fs::directory_iterator{checkpoint_.parent_path()}) {
    if (const std::int64_t step = step_named(entry.path().filename())) found.insert(step);
  }
  return found;
}

void KeptFiles::prune(std::int64_t step, int count) const {
  std::set<std::int64_t> kept = steps();
  kept.erase(kept.upper_bound(step), kept.end());
  for (; std::ssize(kept) > count; kept.erase(kept.begin())) fs::remove(of_step(*kept.begin()));
}

void KeptFiles::require_no_best() const {
  if (fs::exists(best())) refuse_leftover(best());
}

void KeptFiles::require_no_steps() const {
  if (const auto found = steps(); !found.empty()) refuse_leftover(of_step(*found.begin()));
}

}  // namespace train
