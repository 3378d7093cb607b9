// What the groups of flags in this folder share. They are headers, because CLI11 is slow to
// compile and only options.cpp needs it.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace train {

/// The bound of a count that has none.
inline constexpr double many = 1e15;

/// Unlike CLI::Range, this refuses NaN, and keeps the help text short.
inline CLI::Validator between(double low, double high) {
  return {[=](std::string& text) {
            double value = 0;
            if (CLI::detail::lexical_cast(text, value) && value >= low && value <= high) {
              return std::string{};
            }
            return fmt::format("'{}' is not a number from {} to {}", text, low, high);
          },
          ""};
}

/// Finds out now, not after hours of training, that a result cannot be written.
inline CLI::Validator writable() {
  return {[](std::string& path) {
            std::error_code ignored;
            const auto folder = std::filesystem::absolute(path, ignored).parent_path();
            const bool exists = access(path.c_str(), F_OK) == 0;
            const bool can_write = !std::filesystem::is_directory(path, ignored) &&
                                   access(exists ? path.c_str() : folder.c_str(), W_OK) == 0;
            return can_write ? std::string{} : fmt::format("cannot write {}", path);
          },
          ""};
}

class Flags : public CLI::App {
 public:
  using CLI::App::App;

  /// Later flags stand under this heading in the help.
  void heading(const std::string& text) { option_defaults()->group(text); }

  template <class Value>
  CLI::Option* with_default(const char* name, Value& value, const char* help) {
    return add_option(name, value, help)->capture_default_str();
  }
  CLI::Option* file(const char* name, std::string& path, const char* help) {
    return add_option(name, path, help)->type_name("FILE");
  }

  bool has(const char* flag) const { return count(flag) > 0; }
  /// Refuses `flag`, if it was given, unless its condition `holds`.
  void require(const char* flag, bool holds, const char* needed) const {
    if (has(flag) && !holds) throw CLI::ValidationError{fmt::format("{} needs {}", flag, needed)};
  }

  /// These run once all flags are read, in the order in which they were added.
  void after_reading(std::function<void()> action) { actions_.push_back(std::move(action)); }
  void read(int argc, const char* const* argv) {
    parse(argc, argv);
    for (const auto& action : actions_) action();
  }

 private:
  std::vector<std::function<void()>> actions_;
};

}  // namespace train
