#include "rules/model/step_history.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "rules/checks/checks.hpp"
#include "trace/hash.hpp"

namespace stepgraph::rules {
namespace {

using trace::hash_mix;
using trace::Kind;

constexpr std::size_t unmatched = SIZE_MAX;

/// Kernels from different lines are one operation only if they were given the same things.
std::uint64_t contents(const Call& call) {
  std::uint64_t hash = hash_mix(hash_mix(call.address, call.source), call.value);
  if (!call.kernel) return hash;
  for (const trace::Field& field : call.kernel->fields) {
    if (field.type == trace::FieldType::opaque || field.size == 0 || field.size > 8) continue;
    const Pointer* pointer = call.pointer_at(field.offset);
    if (pointer && pointer->block) continue;
    hash = hash_mix(hash, word_at(call.arguments, field.offset) << (64 - 8 * field.size));
  }
  return hash;
}

/// For each later operation, the index of the earlier one that it repeats. The k-th of a key
/// matches the k-th, by ever weaker keys.
std::vector<std::size_t> match(const std::vector<Slot>& earlier,
                               const std::vector<const Call*>& later) {
  using Key = std::uint64_t (*)(const Call&);
  constexpr std::array<Key, 4> keys{[](const Call& call) { return whole_path(call); },
                                    [](const Call& call) { return call.stack->path(); },
                                    [](const Call& call) { return call.stack->site(); }, contents};
  std::vector<std::size_t> matches(later.size(), unmatched);
  std::vector<bool> taken(earlier.size());
  for (const Key key : keys) {
    const auto full_key = [&](const Call& call) {
      return hash_mix(hash_mix(operation_type(call), call.part), key(call));
    };
    std::unordered_map<std::uint64_t, std::vector<std::size_t>> waiting;
    for (std::size_t i = earlier.size(); i-- > 0;) {
      if (!taken[i]) waiting[full_key(earlier[i].latest)].push_back(i);
    }
    for (std::size_t i = 0; i < later.size() && !waiting.empty(); ++i) {
      if (matches[i] != unmatched) continue;
      const auto found = waiting.find(full_key(*later[i]));
      if (found == waiting.end() || found->second.empty()) continue;
      matches[i] = found->second.back();
      taken[matches[i]] = true;
      found->second.pop_back();
    }
  }
  return matches;
}

Comparison compare(std::vector<Slot>& earlier, const std::vector<const Call*>& later,
                   const std::vector<std::size_t>& matches) {
  Comparison comparison;
  std::vector<bool> taken(earlier.size());
  // Order means something only within one stream and thread, in both steps.
  std::map<std::array<std::uint64_t, 3>, std::size_t> previous;
  for (std::size_t i = 0; i < later.size(); ++i) {
    if (matches[i] == unmatched) {
      comparison.added.push_back(later[i]);
      continue;
    }
    Slot& slot = earlier[matches[i]];
    taken[matches[i]] = true;
    comparison.pairs.push_back({&slot, later[i]});
    const auto [last, is_first] =
        previous.try_emplace({later[i]->stream, slot.latest.stream, later[i]->thread}, i);
    if (!is_first && matches[last->second] > matches[i]) {
      comparison.reordered.insert(comparison.reordered.end(), {later[last->second], later[i]});
    }
    last->second = i;
  }
  for (std::size_t i = 0; i < earlier.size(); ++i) {
    if (!taken[i]) comparison.removed.push_back(&earlier[i].latest);
  }
  return comparison;
}

/// A loop's last pass stands for all of them: it differs most from the first, which a capture
/// keeps.
void keep_last_visits(std::vector<const Call*>& operations) {
  std::map<std::uint32_t, std::uint32_t> last;
  for (const Call* call : operations) last[call->part] = call->visit;
  std::erase_if(operations, [&](const Call* call) { return call->visit != last[call->part]; });
}

/// A part that only one of the two steps entered is no change of work.
void excuse_parts(const std::vector<Slot>& earlier, const std::vector<const Call*>& later,
                  Comparison& comparison) {
  std::set<std::uint32_t> before{0};
  std::set<std::uint32_t> after{0};
  for (const Slot& slot : earlier) before.insert(slot.latest.part);
  for (const Call* call : later) after.insert(call->part);
  std::erase_if(comparison.added, [&](const Call* call) { return !before.contains(call->part); });
  std::erase_if(comparison.removed, [&](const Call* call) { return !after.contains(call->part); });
  std::erase_if(comparison.reordered, [](const Call* call) { return call->part != 0; });
}

void note_change(Slot& slot, const Call& later, std::uint32_t key, std::uint64_t before,
                 std::uint64_t after, Phase phase) {
  constexpr std::size_t kept = threshold::remembered_values;
  if (before == after) return;
  History& history = slot.words[key];
  const auto add = [&](std::uint64_t value, const Call& call) {
    if (history.values.size() == kept) history.values.erase(history.values.begin() + kept / 2);
    history.values.push_back(value);
    (call.pointer_at(key) ? history.held_pointer : history.held_other) |= value != 0;
  };
  if (history.values.empty()) add(before, slot.latest);
  add(after, later);
  history.changed_bits[static_cast<std::size_t>(phase)] |= before ^ after;
  ++history.changes;
}

/// PyTorch sends each generator's seed and offset to the device before it launches a graph.
bool prepares_replay(const Call& call) {
  const trace::StackFrame* library = call.stack->library_frame();
  return call.kind == Kind::kernel && library && library->function.ends_with("replay") &&
         library->file.ends_with("/torch/cuda/graphs.py");
}

/// A download that the host waits for at once. A capture fails there, or skips it.
bool is_read_by_host(const TracedStep& step, const Call& call) {
  if (call.kind != Kind::copy || call.memory == trace::Memory::device) return false;
  const Call* next = &call + 1;
  return next != step.calls.data() + step.calls.size() && next->kind == Kind::synchronize &&
         next->stream == call.stream && next->stack->origin() == call.stack->origin();
}

}  // namespace

bool only_sets_a_buffer(const Call& call) {
  return call.kind == Kind::copy || (call.kind == Kind::kernel && call.pointers.size() == 1);
}

void note_changes(Slot& slot, const Call& later, Phase phase) {
  const Call& earlier = slot.latest;
  if (phase == Phase::early) slot.words.clear();
  constexpr auto pack = trace::pack_size;
  note_change(slot, later, Slot::grid, pack(earlier.grid), pack(later.grid), phase);
  note_change(slot, later, Slot::block, pack(earlier.block), pack(later.block), phase);
  note_change(slot, later, Slot::bytes, earlier.bytes, later.bytes, phase);
  note_change(slot, later, Slot::value, earlier.value, later.value, phase);
  if (later.kind == Kind::copy)
    note_change(slot, later, Slot::contents, earlier.handle, later.handle, phase);
  if (earlier.arguments == later.arguments) return;
  for (std::uint32_t at = 0; at < later.arguments.size(); at += 8) {
    const std::uint64_t before = word_at(earlier.arguments, at);
    const std::uint64_t after = word_at(later.arguments, at);
    // Under capture a generator keeps its offset in device memory.
    if (before == earlier.random_offset && after == later.random_offset) continue;
    note_change(slot, later, at, before, after, phase);
  }
}

std::uint64_t operation_type(const trace::Event& operation) {
  const auto kind = static_cast<std::uint64_t>(operation.kind);
  if (operation.kind == Kind::kernel) {
    const trace::Kernel& kernel = *operation.kernel;
    return kernel.handle != 0 ? hash_mix(kernel.handle, kernel.name.size())
                              : trace::hash_bytes(kernel.name);
  }
  if (operation.kind == Kind::host_function) return hash_mix(kind, operation.handle);
  if (operation.kind != Kind::copy) return kind;
  return hash_mix(kind, (operation.memory == trace::Memory::device ? 1 : 0) +
                            (operation.source_memory == trace::Memory::device ? 2 : 0));
}

bool StepHistory::add(const TracedStep& step, Phase phase, Findings& findings) {
  std::vector<const Call*> operations;
  for (const Call& call : step.calls) {
    const bool belongs =
        (call.inside || (call.own_thread && !call.relaxed)) && !is_completion_callback(step, call);
    if (call.is_operation() && belongs && !call.has(trace::flag::muted) &&
        !is_read_by_host(step, call) && !prepares_replay(call))
      operations.push_back(&call);
  }
  keep_last_visits(operations);
  const auto matches = match(slots_, operations);
  Comparison comparison = compare(slots_, operations, matches);
  excuse_parts(slots_, operations, comparison);
  comparison.earlier_born = std::exchange(born_, step.born);
  comparison.later_born = step.born;
  comparison.earlier_inputs_born = std::exchange(inputs_born_, step.inputs_born);
  comparison.later_inputs_born = step.inputs_born;
  comparison.later_opens_epoch = step.begin.has(trace::flag::opens_epoch);
  comparison.earlier_opens_epoch = std::exchange(opened_epoch_, comparison.later_opens_epoch);
  const bool is_judged = std::exchange(started_, true) && phase == Phase::steady;
  const bool is_reshaped = is_judged && check_reshaped(comparison, findings);
  if (is_judged && !is_reshaped) {
    check_changing_work(comparison, findings);
    weigh_moved_addresses(comparison);
  }

  std::vector<Slot> next(operations.size());
  std::vector<bool> taken(slots_.size());
  for (std::size_t i = 0; i < operations.size(); ++i) {
    if (matches[i] != unmatched) {
      taken[matches[i]] = true;
      next[i] = std::move(slots_[matches[i]]);
      // A batch's shape does not reach the optimizer.
      const bool is_explained = is_reshaped && !operations[i]->in_optimizer;
      note_changes(next[i], *operations[i], is_explained ? Phase::reshaped : phase);
    }
    next[i].latest = *operations[i];
    if (phase == Phase::early) next[i].always_capture_aware = true;
    next[i].always_capture_aware &= operations[i]->capture_aware;
  }
  for (std::size_t i = 0; i < slots_.size() && phase == Phase::steady; ++i) {
    if (taken[i]) continue;
    check_frozen_value(slots_[i], Scrutiny::steady, findings);
    check_changing_address(slots_[i], Scrutiny::steady, findings);
  }
  slots_ = std::move(next);

  if (!step.inferred) return is_reshaped;
  const auto does_more = [](const Slot& slot) { return !only_sets_a_buffer(slot.latest); };
  const auto first = std::ranges::find_if(slots_, does_more);
  const auto last = std::find_if(slots_.rbegin(), slots_.rend(), does_more).base();
  for (auto slot = slots_.begin(); slot != slots_.end(); ++slot) {
    slot->may_be_refresh = first != slots_.end() && (slot < first || slot >= last);
  }
  return is_reshaped;
}

void StepHistory::judge(Scrutiny scrutiny, Findings& findings) const {
  for (const Slot& slot : slots_) {
    check_frozen_value(slot, scrutiny, findings);
    check_changing_address(slot, scrutiny, findings);
  }
}

}  // namespace stepgraph::rules
