#include "ranks/ancestors.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <sstream>

namespace stepgraph::ranks {
namespace {

/// A file of /proc whose parts end with a null byte, or that has one part.
std::optional<std::vector<std::string>> read_parts(const std::string& process, const char* name) {
  std::ifstream file{fmt::format("/proc/{}/{}", process, name)};
  if (!file) return std::nullopt;
  std::vector<std::string> parts;
  for (std::string part; std::getline(file, part, '\0');) parts.push_back(part);
  return parts;
}

}  // namespace

std::vector<Ancestor> read_ancestors() {
  // The fields of `stat` after the command's name, which may itself hold spaces and brackets.
  constexpr std::size_t parent_field = 1;
  constexpr std::size_t start_field = 19;
  std::vector<Ancestor> ancestors;
  for (std::string process = std::to_string(getppid()); process != "0";) {
    const auto status = read_parts(process, "stat");
    if (!status || status->empty()) break;
    std::istringstream line{status->front().substr(status->front().rfind(')') + 1)};
    const std::vector<std::string> fields{std::istream_iterator<std::string>{line}, {}};
    if (fields.size() <= start_field) break;
    ancestors.push_back({fmt::format("{}@{}", process, fields[start_field]),
                         read_parts(process, "cmdline").value_or(std::vector<std::string>{}),
                         read_parts(process, "environ")});
    process = fields[parent_field];
  }
  return ancestors;
}

}  // namespace stepgraph::ranks
