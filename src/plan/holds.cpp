#include "plan/holds.hpp"

#include <algorithm>

namespace stepgraph::plan {
namespace {

using Kind = Reason::Kind;

bool conflict(const Touch& earlier, const Touch& later) {
  return (earlier.writes || later.writes) && earlier.begin < later.end && later.begin < earlier.end;
}

// A declared write may read too, so one that follows another counts as needing its data.
Reason reason_on(const Touch& earlier, const Origin::Owner& first, const Origin::Owner& second) {
  if (first.is_temporary && second.is_temporary && first.number != second.number) {
    return {Kind::reuse, second.name + " in place of " + first.name};
  }
  return {earlier.writes ? Kind::data : Kind::overwrite,
          second.number != 0 ? second.name : first.name};
}

}  // namespace

Holds::Holds(const Work& work, const std::vector<Origin>& origins)
    : work_{work}, origins_{origins}, runs_(work.parents.size()) {
  std::size_t number = 0;
  for (const Run& run : runs_of(work)) {
    for (const std::size_t node : run) runs_[node] = number;
    ++number;
  }
}

bool Holds::is_barrier(std::size_t node) const {
  return std::ranges::none_of(work_.touches[node], &Touch::writes);
}

const char* Holds::barrier_reason(std::size_t node) const {
  const Origin& origin = origins_[node];
  switch (origin.declared) {
    case Origin::Declared::nothing: return "it was put on the stream with no declaration";
    case Origin::Declared::raw_argument:
      return "it takes a raw pointer, or a struct that may hold one";
    case Origin::Declared::in_doubt:
      return "it is a collective, a branch, an event or a section's mark, or part of a call that "
             "holds a barrier";
    case Origin::Declared::memory: break;
  }
  return origin.owners.size() == work_.touches[node].size()
             ? "it declares no write"
             : "its graph calls cudaMallocAsync, so no edge can be removed";
}

Reason Holds::reason_for(std::size_t earlier, std::size_t later) const {
  const Origin& first = origins_[earlier];
  const Origin& second = origins_[later];
  if (first.operation == second.operation) return {Kind::same_call, ""};
  Reason strongest{runs_[earlier] == runs_[later] ? Kind::width : Kind::fork, ""};
  for (std::size_t i = 0; i < work_.touches[earlier].size(); ++i) {
    for (std::size_t j = 0; j < work_.touches[later].size(); ++j) {
      const Touch& touch = work_.touches[earlier][i];
      if (!conflict(touch, work_.touches[later][j])) continue;
      Reason reason = reason_on(touch, first.owners.at(i), second.owners.at(j));
      if (reason.kind < strongest.kind) strongest = std::move(reason);
    }
  }
  return strongest;
}

}  // namespace stepgraph::plan
