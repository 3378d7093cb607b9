#include "ranks/environment.hpp"

#include <fmt/format.h>

#include <charconv>

#include "stepgraph/error.hpp"

namespace stepgraph::ranks {

std::string Environment::text(const char* name) const {
  const char* value = name != nullptr ? get_(name) : nullptr;
  std::string text = value != nullptr ? value : "";
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text;
}

std::optional<int> Environment::number(const char* name, int least, int most) const {
  const std::string value = text(name);
  if (value.empty()) return std::nullopt;
  int result = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), result);
  if (error != std::errc{} || *end != '\0' || result < least || result > most) {
    throw UsageError{
        fmt::format("{} is '{}', which is not a number from {} to {}", name, value, least, most)};
  }
  return result;
}

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

}  // namespace stepgraph::ranks
