#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdio>
#include <filesystem>
#include <string>

struct Outcome {
  int exit_code = -1;
  std::string output;  ///< Standard output and error together.
};

/// The path of a program in the bin/ beside this test's folder, quoted for the shell.
inline std::string program(const std::string& name) {
  const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  return fmt::format("'{}'", (build / "bin" / name).string());
}

inline Outcome run_command(const std::string& command) {
  Outcome outcome;
  // NOLINTNEXTLINE(bugprone-command-processor): the tests write every command themselves.
  std::FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  if (pipe == nullptr) return outcome;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) {
    outcome.output += static_cast<char>(c);
  }
  const int status = pclose(pipe);
  if (WIFEXITED(status)) outcome.exit_code = WEXITSTATUS(status);
  return outcome;
}
