#include "rules/model/warm_up.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "rules/checks/checks.hpp"
#include "trace/hash.hpp"

namespace stepgraph::rules {
namespace {

/// Runs of one step use the same lasting buffers. A model's layers, which share their lines, do
/// not.
bool shares_data(const TracedStep& capture, const TracedStep& run) {
  std::unordered_set<std::uint64_t> lasting;
  for (const Call& call : capture.calls) {
    for (const Pointer& pointer : call.pointers) {
      if (pointer.buffer().born < run.born && !may_be_stale(call, pointer))
        lasting.insert(pointer.buffer().born);
    }
  }
  const auto all = static_cast<double>(lasting.size());
  for (const Call& call : run.calls) {
    for (const Pointer& pointer : call.pointers) lasting.erase(pointer.buffer().born);
  }
  return all - static_cast<double>(lasting.size()) >= threshold::same_data_share * all;
}

}  // namespace

std::uint64_t warm_up_key(const Call& operation) {
  const trace::StackFrame* library = operation.stack->library_frame();
  return trace::hash_mix(trace::hash_mix(operation_type(operation), operation.stack->site()),
                         library ? fingerprint(*library) : 0);
}

void WarmUp::add(const Call& eager_operation) {
  const auto bytes_of = [](const Call& call) {
    return sizeof call + call.arguments.size() + call.pointers.size() * sizeof(Pointer);
  };
  recent_.push_back(eager_operation);
  bytes_ += bytes_of(eager_operation);
  for (; bytes_ > threshold::warm_up_bytes; recent_.pop_front())
    bytes_ -= bytes_of(recent_.front());
}

void WarmUp::judge(Work& work, std::uint64_t born) const {
  TracedStep capture;
  capture.born = born;
  std::unordered_map<std::uint64_t, std::size_t> counts;
  for (const Node& node : work.nodes) {
    ++counts[warm_up_key(node)];
    capture.calls.push_back(node);
    capture.calls.back().inside = true;
  }
  // The last so many of each key are the last run's, and as many before them are the other's.
  std::array<TracedStep, 2> runs;
  std::unordered_map<std::uint64_t, std::size_t> taken;
  std::size_t wanted = runs.size() * work.nodes.size();
  for (auto call = recent_.rbegin(); call != recent_.rend() && wanted > 0; ++call) {
    const auto count = counts.find(warm_up_key(*call));
    const std::size_t age =
        count == counts.end() ? runs.size() : taken[count->first]++ / count->second;
    if (age >= runs.size()) continue;
    --wanted;
    runs[age].calls.push_back(*call);
    runs[age].calls.back().inside = true;
    runs[age].born = std::next(call) == recent_.rend() ? 0 : std::next(call)->number + 1;
  }
  if (runs[1].calls.empty() || !shares_data(capture, runs[1])) return;

  StepHistory history;
  Findings between_runs;  // Warm-up may differ from run to run.
  for (TracedStep& run : runs) std::ranges::reverse(run.calls);
  history.add(runs[1], Phase::early, between_runs);
  history.add(runs[0], Phase::steady, between_runs);
  history.add(capture, Phase::capture, between_runs);
  for (const Slot& slot : history.slots()) {
    Findings found;
    check_frozen_value(slot, Scrutiny::capture, found);
    check_changing_address(slot, Scrutiny::capture, found);
    check_unfilled_host_buffer(slot, found);
    std::ranges::lower_bound(work.nodes, slot.latest.number, {}, &Node::number)->if_stale =
        found.list();
  }
}

}  // namespace stepgraph::rules
