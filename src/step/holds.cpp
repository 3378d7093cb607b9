#include "step/holds.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <tuple>

namespace stepgraph::detail {
namespace {

using Hold = Profile::Hold;
using Cause = Hold::Cause;

Cause cause_of(plan::Reason::Kind kind) {
  switch (kind) {
    case plan::Reason::Kind::same_call: return Cause::same_call;
    case plan::Reason::Kind::data: return Cause::data;
    case plan::Reason::Kind::overwrite: return Cause::overwrite;
    case plan::Reason::Kind::reuse: return Cause::reuse;
    case plan::Reason::Kind::fork: return Cause::fork;
    case plan::Reason::Kind::width: break;
  }
  return Cause::width;
}

/// A node that waits for a barrier has none, since it is named with that barrier.
std::optional<Hold> hold_at(std::span<const PathNode> path, std::size_t at,
                            const plan::Holds& holds) {
  Hold hold;
  hold.work = path[at].place;
  if (at > 0) hold.before = path[at - 1].place;
  if (holds.is_barrier(path[at].node)) {
    if (at + 1 < path.size()) hold.after = path[at + 1].place;
    hold.detail = holds.barrier_reason(path[at].node);
    return hold;
  }
  if (at == 0 || holds.is_barrier(path[at - 1].node)) return std::nullopt;
  plan::Reason reason = holds.reason_for(path[at - 1].node, path[at].node);
  hold.cause = cause_of(reason.kind);
  hold.detail = std::move(reason.memory);
  return hold;
}

std::string text_of(const Profile::Place& place) {
  return place.source.empty() ? place.kernel : fmt::format("{} at {}", place.kernel, place.source);
}

/// Only a barrier with no line of its own is told from others by its neighbours.
auto key_of(const Hold& hold) {
  const bool stands_alone = hold.cause == Cause::barrier && !hold.work.source.empty();
  return std::tuple{hold.cause, hold.detail, text_of(hold.work),
                    stands_alone ? "" : text_of(hold.before),
                    stands_alone ? "" : text_of(hold.after)};
}

std::string explanation(const Hold& hold) {
  switch (hold.cause) {
    case Cause::barrier: return "is a barrier: " + hold.detail;
    case Cause::data: return fmt::format("needs {}", hold.detail);
    case Cause::overwrite:
      return fmt::format("overwrites {}, which must be read first", hold.detail);
    case Cause::reuse: return fmt::format("reuses memory, with {}; raise extra_bytes", hold.detail);
    case Cause::same_call: return "is in one call with the work before it";
    case Cause::fork: return "follows a fork or a join";
    case Cause::width: break;
  }
  return "waits for a free branch, and shares no memory with the work before it";
}

std::string table(const char* title, std::span<const Hold> holds, bool of_data) {
  constexpr int most_rows = 12;
  constexpr int indent = 21;
  std::string rows;
  int count = 0;
  for (const Hold& hold : holds) {
    if ((hold.cause == Cause::data) != of_data || ++count > most_rows) continue;
    rows += fmt::format("{:>9.1f} us {:>6}  {}\n{:{}}  {}\n", 1e6 * hold.seconds, hold.nodes,
                        text_of(hold.work), "", indent, explanation(hold));
    for (const auto& [word, place] : {std::pair{"after", &hold.before}, {"before", &hold.after}}) {
      if (place->kernel.empty()) continue;
      rows += fmt::format("{:{}}  {} {}\n", "", indent, word, text_of(*place));
    }
  }
  if (count == 0) return "";
  if (count > most_rows) rows += fmt::format("{:{}}and {} more\n", "", indent, count - most_rows);
  return fmt::format("\n{:>12} {:>6}  {}\n{}", "on path", "nodes", title, rows);
}

}  // namespace

std::vector<Hold> holds_along(std::span<const PathNode> path, const plan::Holds& holds) {
  std::vector<Hold> found;
  std::map<decltype(key_of({})), std::size_t> places;
  for (std::size_t at = 0; at < path.size(); ++at) {
    const std::optional<Hold> hold = hold_at(path, at, holds);
    if (!hold) continue;
    const auto [place, is_new] = places.emplace(key_of(*hold), found.size());
    Hold& total = is_new ? found.emplace_back(*hold) : found[place->second];
    ++total.nodes;
    total.seconds += path[at].seconds;
  }
  std::ranges::stable_sort(found, std::greater{}, &Hold::seconds);
  return found;
}

std::string holds_text(std::span<const Hold> holds) {
  return table("held by more than its data", holds, false) + table("held by its data", holds, true);
}

}  // namespace stepgraph::detail
