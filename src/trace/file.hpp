// Trace files. Every failure is a TraceError that names the file.
#pragma once

#include <cstdint>
#include <fstream>
#include <functional>
#include <string>

#include "trace/codec.hpp"

namespace stepgraph::trace {

class FileWriter {
 public:
  explicit FileWriter(std::string path);
  void write(const Event& event);
  /// A file that was never closed reads as cut short.
  void close();

 private:
  void require_success();

  std::string path_;
  std::ofstream file_;
  Encoder encoder_;
  std::string buffer_;
  std::uint64_t checksum_ = 0;
};

/// Calls `consume` for each event, holding only one in memory at a time. Damage may come to light
/// only at the end of the file, so trust nothing until this returns.
void read_file(const std::string& path, const std::function<void(Event)>& consume);

}  // namespace stepgraph::trace
