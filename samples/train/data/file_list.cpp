#include "data/file_list.hpp"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <filesystem>
#include <memory>
#include <sstream>

#include "data/refuse.hpp"
#include "mapped_file.hpp"
#include "text.hpp"

namespace train {
namespace {

/// shard_2 comes before shard_10, and it does not matter how a folder is spelled.
void sort_paths(std::vector<std::string>& paths) {
  std::vector<std::pair<std::string, std::string>> keyed;
  keyed.reserve(paths.size());
  for (const std::string& path : paths) {
    keyed.emplace_back(std::filesystem::absolute(path).lexically_normal(), path);
  }
  std::ranges::sort(keyed, [](const auto& a, const auto& b) {
    return strverscmp(a.first.c_str(), b.first.c_str()) < 0;
  });
  std::ranges::transform(keyed, paths.begin(), [](const auto& each) { return each.second; });
}

bool is_text_shard(const std::string& path) {
  const std::string stem = lower_case(std::filesystem::path{path}.stem());
  return extension_of(path) == ".txt" && stem != "readme" && stem != "license";
}

bool names_something(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

void add_folder(FileList& list, const std::string& folder, Format format) {
  std::error_code error;
  const std::filesystem::directory_iterator entries{folder, error};
  if (error) refuse_data(folder, error.message());
  std::vector<std::string> paths;
  for (const auto& entry : entries) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  sort_paths(paths);
  // Scripts that prepare token files leave the text that they were made from beside them.
  const bool takes_tokens = format == Format::automatic
                                ? std::ranges::any_of(paths, has_token_extension)
                                : format != Format::text;
  const auto is_shard = takes_tokens ? has_token_extension : is_text_shard;
  if (std::ranges::none_of(paths, is_shard)) {
    if (paths.empty()) refuse_data(folder, "the folder is empty");
    const char* wanted = format == Format::automatic ? ".bin, .npy or .txt"
                         : takes_tokens              ? ".bin or .npy"
                                                     : ".txt";
    refuse_data(folder, fmt::format("the folder holds no {} shard, only {}; name other files and "
                                    "subfolders with a glob",
                                    wanted, name_some(paths)));
  }
  for (const std::string& path : paths)
    (is_shard(path) ? list.shards : list.others).push_back(path);
}

std::vector<std::string> glob_matches(const std::string& pattern) {
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner{&found, globfree};
  const int result = glob(pattern.c_str(), GLOB_NOSORT | GLOB_TILDE, nullptr, &found);
  if (result != 0) refuse_data(pattern, "no file matches it");
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

void add_name(FileList& list, const std::string& name, Format format) {
  const bool is_glob = name.find_first_of("*?[") != std::string::npos && !names_something(name);
  for (const std::string& path : is_glob ? glob_matches(name) : std::vector{name}) {
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) {
      add_folder(list, path, format);
    } else {
      list.shards.push_back(path);
    }
  }
}

}  // namespace

std::vector<std::string> names_in_list(const std::string& path) {
  const MappedFile file{path};
  std::string text;
  try {
    text = stepgraph::text::normalized(file.characters());
  } catch (const std::runtime_error& error) {
    refuse_data(path, error.what());
  }
  std::ranges::replace(text, '\r', '\n');
  std::istringstream lines{text};
  std::vector<std::string> names;
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (line.find('\0') != std::string::npos) refuse_data(path, "it is not a list of names");
    line.erase(line.find_last_not_of(" \t") + 1);
    if (!line.starts_with('#')) names.push_back(std::filesystem::path{path}.parent_path() / line);
  }
  if (names.empty()) refuse_data(path, "the list names no file");
  return names;
}

FileList list_files(const std::vector<std::string>& names, Format format) {
  FileList list;
  for (const std::string& name : names) {
    const bool is_list = name.size() > 1 && name.starts_with('@') && !names_something(name);
    if (is_list) list.lists.push_back(name.substr(1));
    for (const std::string& each : is_list ? names_in_list(name.substr(1)) : std::vector{name}) {
      if (each.empty()) throw std::runtime_error{"the name of a data file is empty"};
      add_name(list, each, format);
    }
  }
  sort_paths(list.shards);
  return list;
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::string extension_of(const std::string& path) {
  return lower_case(std::filesystem::path{path}.extension());
}

bool has_token_extension(const std::string& path) {
  return extension_of(path) == ".bin" || extension_of(path) == ".npy";
}

std::string name_some(const std::vector<std::string>& paths) {
  const std::string first = std::filesystem::path{paths.at(0)}.filename();
  return paths.size() == 1 ? first : fmt::format("{} and {} more", first, paths.size() - 1);
}

}  // namespace train
