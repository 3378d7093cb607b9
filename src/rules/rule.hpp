// The rules' identities.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace stepgraph::rules {

/// The values number the bits of trace::Event::allowed, so they are part of the trace format.
enum class Rule : std::uint8_t {
  host_sync,
  allocation,
  legacy_stream,
  unjoined_stream,
  outside_dependency,
  other_thread,
  pageable_copy,
  host_buffer,
  frozen_value,
  changing_address,
  changing_work,
  escaped_work,
  freed_memory,
  wrong_device,
  pool_aliasing,
  stale_input,
  teardown_order,
};

constexpr std::array<std::string_view, 17> rule_ids{
    "host-sync",     "allocation",    "legacy-stream", "unjoined-stream", "outside-dependency",
    "other-thread",  "pageable-copy", "host-buffer",   "frozen-value",    "changing-address",
    "changing-work", "escaped-work",  "freed-memory",  "wrong-device",    "pool-aliasing",
    "stale-input",   "teardown-order"};

constexpr std::string_view id(Rule rule) { return rule_ids[static_cast<std::size_t>(rule)]; }
constexpr std::uint32_t bit(Rule rule) { return std::uint32_t{1} << static_cast<unsigned>(rule); }

constexpr std::optional<Rule> parse_rule(std::string_view text) {
  for (std::size_t i = 0; i < rule_ids.size(); ++i) {
    if (rule_ids[i] == text) return static_cast<Rule>(i);
  }
  return std::nullopt;
}

}  // namespace stepgraph::rules
