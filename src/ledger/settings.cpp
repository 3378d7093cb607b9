#include "ledger/settings.hpp"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <vector>

#include "stepgraph/error.hpp"

namespace stepgraph::ledger {
namespace {

constexpr std::size_t most_mebibytes = std::size_t{1} << 30U;

/// Splits at commas outside brackets, drops white space, and lowers the case.
std::vector<std::string> entries_of(std::string_view text, std::string_view source) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";  // From `$(cat settings.txt)`.
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::vector<std::string> entries(1);
  int depth = 0;
  for (const unsigned char c : text) {
    depth += static_cast<int>(c == '[') - static_cast<int>(c == ']');
    if (depth < 0) break;
    if (c == ',' && depth == 0) {
      entries.emplace_back();
    } else if (std::isspace(c) == 0) {
      entries.back() += static_cast<char>(std::tolower(c));
    }
  }
  if (depth != 0) throw UsageError{fmt::format("{}: unbalanced brackets in '{}'", source, text)};
  std::erase(entries, "");
  return entries;
}

struct Entry {
  std::string_view source;
  std::string_view key;
  std::string_view value;

  [[noreturn]] void reject(std::string_view wanted) const {
    throw UsageError{fmt::format("{}: {} must be {}, not '{}'", source, key, wanted, value)};
  }

  template <class Number>
  Number number(Number most, std::string_view wanted) const {
    Number result{};
    const auto [stop, error] = std::from_chars(value.begin(), value.end(), result);
    if (error != std::errc{} || stop != value.end() || !(result > 0 && result <= most)) {
      reject(wanted);
    }
    return result;
  }
};

/// Returns false for a key that PyTorch does not share.
bool apply_shared(Settings& settings, const Entry& entry) {
  if (entry.key == "expandable_segments") {
    if (entry.value != "true" && entry.value != "false") entry.reject("True or False");
    settings.expandable = entry.value == "true";
  } else if (entry.key == "per_process_memory_fraction") {
    settings.limit_fraction = entry.number(1., "a number above 0 and at most 1");
  } else {
    return false;
  }
  return true;
}

void apply_own(Settings& settings, const Entry& entry) {
  if (entry.key == "page_size_mb") {
    constexpr std::string_view wanted = "an even number from 2 to 1024";
    const auto mebibytes = entry.number<std::size_t>(1024, wanted);
    if (mebibytes % 2 != 0) entry.reject(wanted);
    settings.page_bytes = mebibytes << 20U;
  } else if (entry.key == "limit_mb") {
    settings.limit_bytes = entry.number(most_mebibytes, "a positive whole number") << 20U;
  } else {
    throw UsageError{
        fmt::format("{}: unknown key '{}'; the keys are expandable_segments, page_size_mb, "
                    "limit_mb and per_process_memory_fraction",
                    entry.source, entry.key)};
  }
}

Settings parse(std::string_view text, std::string_view source, bool is_own) {
  Settings settings;
  for (const std::string_view pair : entries_of(text, source)) {
    const std::size_t colon = pair.find(':');
    if (colon == std::string_view::npos) {
      throw UsageError{fmt::format("{}: '{}' is not of the form key:value", source, pair)};
    }
    const Entry entry{source, pair.substr(0, colon), pair.substr(colon + 1)};
    if (!apply_shared(settings, entry) && is_own) apply_own(settings, entry);
  }
  return settings;
}

}  // namespace

Settings parse_settings(std::string_view text, std::string_view source) {
  return parse(text, source, true);
}

Settings settings_from(const Environment& environment) {
  constexpr const char* own = "STEPGRAPH_ALLOC_CONF";
  if (const char* text = environment(own)) return parse(text, own, true);
  for (const char* name : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    if (const char* text = environment(name)) return parse(text, name, false);
  }
  return {};
}

}  // namespace stepgraph::ledger
