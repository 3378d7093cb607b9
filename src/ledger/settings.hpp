// The pool's settings, in PyTorch's grammar: `key:value,key:value`.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace stepgraph::ledger {

struct Settings {
  bool expandable = true;
  std::size_t page_bytes = std::size_t{2} << 20U;
  std::optional<std::size_t> limit_bytes;
  std::optional<double> limit_fraction;  ///< Of the device's memory.
};

/// Throws UsageError, naming `source` and the key or value, for anything that it does not know.
Settings parse_settings(std::string_view text, std::string_view source);

using Environment = std::function<const char*(const char*)>;

/// From STEPGRAPH_ALLOC_CONF, or else the keys that apply from PyTorch's variables.
Settings settings_from(const Environment& environment);

}  // namespace stepgraph::ledger
