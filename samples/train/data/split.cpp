#include "data/split.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <sstream>
#include <system_error>

#include "data/file_list.hpp"
#include "data/refuse.hpp"

namespace train {
namespace {

enum class Role { unnamed, training, validation, testing };

/// The last word that says so decides, since the name of the data set comes first.
Role role_in_name(const std::string& name) {
  static const std::map<std::string, Role> roles{
      {"train", Role::training},   {"training", Role::training},     {"val", Role::validation},
      {"valid", Role::validation}, {"validation", Role::validation}, {"dev", Role::validation},
      {"eval", Role::validation},  {"test", Role::testing}};
  std::string letters = lower_case(name);
  std::ranges::replace_if(letters, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  std::istringstream words{letters};
  Role role = Role::unnamed;
  for (std::string word; words >> word;) {
    if (roles.contains(word)) role = roles.at(word);
  }
  return role;
}

/// A folder's name counts too, as in val/000.bin, but not that of a folder which all files share.
std::vector<Role> roles_of(const std::vector<std::string>& paths) {
  std::vector<std::filesystem::path> full;
  full.reserve(paths.size());
  for (const auto& path : paths) full.push_back(std::filesystem::absolute(path).lexically_normal());
  std::ptrdiff_t shared = PTRDIFF_MAX;
  for (const std::filesystem::path& path : full) {
    const auto fork = std::ranges::mismatch(path, full.front()).in1;
    shared = std::min(shared, std::distance(path.begin(), fork));
  }
  std::vector<Role> roles;
  for (const std::filesystem::path& path : full) {
    Role& role = roles.emplace_back(Role::unnamed);
    for (auto part = std::next(path.begin(), shared); part != path.end(); ++part) {
      if (*part == "dev") continue;  // As in /dev/shm, and llm.c's dev/data.
      if (const Role named = role_in_name(*part); named != Role::unnamed) role = named;
    }
  }
  return roles;
}

/// The same under every name that a file has.
using FileIdentity = std::pair<dev_t, ino_t>;

FileIdentity file_identity(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) refuse_data(path, std::generic_category().message(errno));
  return {status.st_dev, status.st_ino};
}

std::map<FileIdentity, std::string> distinct_files(const std::vector<std::string>& paths) {
  std::map<FileIdentity, std::string> files;
  for (const std::string& path : paths) {
    if (const auto [other, is_new] = files.emplace(file_identity(path), path); !is_new) {
      refuse_data(path, fmt::format("it is given twice, the other time as {}", other->second));
    }
  }
  return files;
}

/// A folder that holds all parts of a data set gives neither the one that trains nor the test.
std::vector<std::string> validation_files(const std::vector<std::string>& paths) {
  const std::vector<Role> roles = roles_of(paths);
  if (std::ranges::count(roles, Role::validation) == 0) return paths;
  std::vector<std::string> kept;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (roles[i] != Role::training && roles[i] != Role::testing) kept.push_back(paths[i]);
  }
  return kept;
}

}  // namespace

Split split_files(const DataOptions& options) {
  const FileList given = list_files(options.data, options.format);
  if (given.shards.empty()) throw std::invalid_argument{"no data is given"};
  distinct_files(given.shards);
  Split split;
  split.validation = validation_files(list_files(options.validation_data, options.format).shards);
  const auto held_out = distinct_files(split.validation);

  const std::vector<Role> roles = roles_of(given.shards);
  for (std::size_t i = 0; i < roles.size(); ++i) {
    const std::string& path = given.shards[i];
    if (held_out.contains(file_identity(path))) continue;
    if (roles[i] == Role::unnamed || roles[i] == Role::training) {
      split.training.push_back(path);
    } else {
      const bool validates = roles[i] == Role::validation && held_out.empty();
      (validates ? split.validation : split.unused).push_back(path);
    }
  }
  if (split.training.empty()) {
    refuse_data(options.data.front(),
                "nothing is left to train on: each file is in --val-data, or is named for "
                "validation or testing");
  }
  split.unused.insert(split.unused.end(), given.others.begin(), given.others.end());
  return split;
}

bool is_named_as_held_out(const std::string& path) {
  const Role role = role_in_name(std::filesystem::path{path}.filename());
  return role == Role::validation || role == Role::testing;
}

}  // namespace train
