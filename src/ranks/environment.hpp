// The variables that a launcher has set.
#pragma once

#include <cstdlib>
#include <functional>
#include <optional>
#include <string>

namespace stepgraph::ranks {

class Environment {
 public:
  /// As `std::getenv`.
  using Lookup = std::function<const char*(const char*)>;

  Environment() = default;
  explicit Environment(Lookup get) : get_{std::move(get)} {}

  /// Without stray spaces. Empty if it is not set, or `name` is null.
  std::string text(const char* name) const;
  bool has(const char* name) const { return !text(name).empty(); }
  /// Throws UsageError if it is set to anything else.
  std::optional<int> number(const char* name, int least, int most) const;
  std::optional<int> port(const char* name) const { return number(name, 1, 65535); }

 private:
  Lookup get_ = [](const char* name) { return std::getenv(name); };
};

/// Whether `host` means "this machine" on every machine.
bool is_loopback(const std::string& host);

}  // namespace stepgraph::ranks
