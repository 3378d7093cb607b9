#include "ledger/file.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "stepgraph/error.hpp"

namespace stepgraph::ledger {

void write_atomically(const std::string& path, std::string_view contents) {
  static std::atomic<unsigned> writes{0};
  const std::string draft = fmt::format("{}.{}-{}.part", path, getpid(), writes++);
  int problem = 0;
  const auto note = [&](bool succeeded) {
    if (!succeeded && problem == 0) problem = errno;
  };
  std::FILE* file = std::fopen(draft.c_str(), "wb");
  note(file != nullptr);
  if (file != nullptr) {
    note(std::fwrite(contents.data(), 1, contents.size(), file) == contents.size());
    note(std::fflush(file) == 0 && fsync(fileno(file)) == 0);
    note(std::fclose(file) == 0);
    if (problem == 0) note(std::rename(draft.c_str(), path.c_str()) == 0);
    if (problem != 0) std::remove(draft.c_str());
  }
  if (problem != 0) {
    throw Error{
        fmt::format("could not write {}: {}", path, std::generic_category().message(problem))};
  }
}

}  // namespace stepgraph::ledger
