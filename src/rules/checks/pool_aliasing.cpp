// Memory that is given up within a step while another stream of the step still uses it.
#include <fmt/format.h>

#include <algorithm>

#include "rules/checks/checks.hpp"
#include "rules/model/timeline.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;

struct Tenant {
  std::uint64_t address;
  std::uint64_t bytes;
  std::uint64_t born;
  std::vector<const Call*> users;  // The last on each stream.
};

}  // namespace

void check_pool_aliasing(const TracedStep& step, const CudaState& cuda_state, Findings& findings) {
  const auto is_forked = [&](const Call& call) {
    return call.inside && call.stream != step.stream;
  };
  const auto nests = [](const Call& call) { return call.kind == Kind::capture_begin; };
  // The body of a conditional node is ordered by no event.
  if (std::ranges::none_of(step.calls, is_forked) || std::ranges::any_of(step.calls, nests)) return;
  Timeline timeline;
  trace::RangeMap<Tenant> tenants;
  for (const Call& call : step.calls) {
    timeline.apply(call, call.number, cuda_state);
    if (!call.inside) continue;
    for (const Pointer& pointer : call.pointers) {
      const Region& buffer = pointer.buffer();
      // Outside a capture, a framework may learn from an event's poll that a block is idle.
      const bool is_pooled = pointer.block ? step.captured() : buffer.stream_ordered;
      if (!is_pooled || may_be_stale(call, pointer)) continue;
      const auto check = [&](const Tenant& tenant) {
        for (const Call* user : tenant.users) {
          if (user->stream == call.stream ||
              timeline.comes_after(call.stream, {user->stream, user->number}))
            continue;
          findings.add(
              call,
              {Rule::pool_aliasing, Level::error,
               fmt::format("memory is {} while {} may still use it on another stream",
                           pointer.block ? "reused" : "freed", describe(*user)),
               "in a graph nothing orders the two, and its next owner overwrites it",
               help_for(
                   call, "join that stream first, or free the memory on it",
                   "keep the tensor until the streams have joined, or call its record_stream()")});
        }
      };
      Tenant* tenant = tenants.find(pointer.address);
      if (call.kind == Kind::free) {
        if (tenant && tenant->born == buffer.born) check(*tenant);
        continue;
      }
      if (!tenant || tenant->born != buffer.born) {
        if (pointer.block) tenants.erase(buffer.address, buffer.bytes, check);
        tenants.insert({buffer.address, buffer.bytes, buffer.born, {}});
        tenant = tenants.find(pointer.address);
      }
      std::erase_if(tenant->users, [&](const Call* user) { return user->stream == call.stream; });
      tenant->users.push_back(&call);
    }
  }
}

}  // namespace stepgraph::rules
