// The channel from a checked process to the checker: a ring buffer in a file that both map.
// Writing takes no system call, and what was written outlives a writer that is killed.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace stepgraph::check {

// The environment through which the checker directs the processes that it starts.
constexpr const char* folder_variable = "STEPGRAPH_CHECK_FOLDER";
constexpr const char* reader_variable = "STEPGRAPH_CHECK_PID";
constexpr const char* step_variable = "STEPGRAPH_CHECK_STEP";          ///< The glob of step ranges.
constexpr const char* function_variable = "STEPGRAPH_CHECK_FUNCTION";  ///< Or of step functions.
constexpr const char* ranks_variable = "STEPGRAPH_CHECK_RANKS";        ///< Such as ",0,3,".

class Ring {
 public:
  /// Makes a ring in `folder`, to write to. It appears under a name that ends in `.ring`.
  /// Both functions throw std::system_error.
  static Ring create(const std::filesystem::path& folder);
  /// Opens a ring to read from, and removes its name.
  static Ring adopt(const std::filesystem::path& path);

  Ring(Ring&& other) noexcept;
  Ring& operator=(Ring&&) = delete;
  ~Ring();

  /// Waits while the ring is full. Returns false if the process `reader` has gone.
  bool write(std::string_view bytes, pid_t reader);
  /// Replaces `bytes` with what was written since the last call.
  void read(std::string& bytes);
  /// The writing process, or 0 once it has exited or replaced its program.
  pid_t writer() const;

 private:
  struct Shared;
  explicit Ring(int file) : file_{file} {}
  void map();

  int file_;
  Shared* shared_ = nullptr;
};

}  // namespace stepgraph::check
