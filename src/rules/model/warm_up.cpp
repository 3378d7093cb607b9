#include "rules/model/warm_up.hpp"

#include <algorithm>
#include <array>
#include <ranges>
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

using Counts = std::unordered_map<std::uint64_t, std::size_t>;  // By warm_up_key().

/// Those of `counts` that the last eager run has too, if it has that of `anchor`.
Counts agreeing(const std::deque<Call>& recent, const Counts& counts, std::uint64_t anchor) {
  Counts period;
  std::size_t anchors = 0;
  for (const Call& call : recent | std::views::reverse) {
    const std::uint64_t key = warm_up_key(call);
    if (key == anchor && ++anchors > counts.at(anchor)) break;
    if (anchors > 0) ++period[key];
  }
  Counts same = counts;
  std::erase_if(same, [&](const auto& count) { return period[count.first] != count.second; });
  return same;
}

/// A library may do other work under capture. Operations that it runs more or less often there
/// cannot be paired, and are left out.
Counts comparable(const std::deque<Call>& recent, const Work& work) {
  Counts counts;
  for (const Node& node : work.nodes) ++counts[warm_up_key(node)];
  Counts best;
  // The anchor's own count may be one that differs, but hardly in all of these places.
  for (const std::size_t index : {std::size_t{0}, work.nodes.size() / 2, work.nodes.size() - 1}) {
    Counts same = agreeing(recent, counts, warm_up_key(work.nodes[index]));
    if (same.size() > best.size()) best = std::move(same);
  }
  return best;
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
  if (work.nodes.empty()) return;
  TracedStep capture;
  capture.born = born;
  const Counts counts = comparable(recent_, work);
  for (const Node& node : work.nodes) {
    if (!counts.contains(warm_up_key(node))) continue;
    capture.calls.push_back(node);
    capture.calls.back().inside = true;
  }
  // The last so many of each key are the last run's, and as many before them are the other's.
  std::array<TracedStep, 2> runs;
  Counts taken;
  std::size_t wanted = runs.size() * capture.calls.size();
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
