#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_set>
#include <utility>

#include "rules/checks/checks.hpp"
#include "trace/hash.hpp"

namespace stepgraph::rules {
namespace {

/// Calls `visit(frame, fingerprint)` for the user's frames from the outermost, until it says stop.
void each_caller(const Call& call, const auto& visit) {
  std::uint64_t path = 0;
  for (const std::size_t index : call.stack->user_frames() | std::views::reverse) {
    const trace::StackFrame& frame = *call.stack->frames()[index];
    path = trace::hash_mix(path, fingerprint(frame));
    if (!visit(frame, path)) return;
  }
}

/// The outermost line of `call` that none of the work in both steps comes from.
const trace::StackFrame* branch_of(const Call& call,
                                   const std::unordered_set<std::uint64_t>& common) {
  const trace::StackFrame* branch = nullptr;
  each_caller(call, [&](const trace::StackFrame& frame, std::uint64_t path) {
    if (!common.contains(path)) branch = &frame;
    return branch == nullptr;
  });
  return branch == call.stack->lead() ? nullptr : branch;
}

bool is_waived(const Call& call, Rule rule) { return (call.allowed & bit(rule)) != 0; }

/// Trainers start their running totals afresh inside an epoch's first step, as at first use.
bool is_library_reset(const Call& call) {
  const trace::StackFrame* library = call.stack->library_frame();
  return library && library->file.find("-packages/torch/") == std::string::npos &&
         only_sets_a_buffer(call);
}

/// PyTorch's kernels take the number of elements first, which shows a change within one block.
bool is_resized(const Call& before, const Call& after) {
  if (before.grid != after.grid || before.block != after.block || before.bytes != after.bytes)
    return true;
  const trace::Field* first = field_at(after, 0);
  if (!first || first->type != trace::FieldType::integer || !after.kernel->is_pytorchs())
    return false;
  return static_cast<std::uint32_t>(word_at(before.arguments, 0) ^ word_at(after.arguments, 0)) !=
         0;
}

}  // namespace

void check_changing_work(const Comparison& comparison, Findings& findings) {
  if (comparison.added.empty() && comparison.removed.empty() && comparison.reordered.empty())
    return;
  std::unordered_set<std::uint64_t> common;
  std::set<std::uint64_t> numbers;  // Of the operations in both steps.
  for (const auto& [slot, later] : comparison.pairs) {
    numbers.insert({slot->latest.number, later->number});
    each_caller(*later, [&](const trace::StackFrame&, std::uint64_t path) {
      return common.insert(path), true;
    });
  }
  const auto report = [&](const Call& call, std::string_view how, const trace::StackFrame* branch) {
    findings.add(call,
                 {.rule = Rule::changing_work,
                  .message = fmt::format("{} {}", describe(call), how),
                  .consequence = "every replay would repeat exactly the step that was captured",
                  .help = help_for(call,
                                   "issue the same work in every step and let a value in device "
                                   "memory switch it off, or keep one graph for each variant",
                                   "move it out of the step, always run it and select with "
                                   "torch.where(), or keep one graph for each variant"),
                  .cause = branch});
  };
  // One branch gives one stretch of work, and another in the backward pass.
  for (const auto* calls : {&comparison.added, &comparison.removed}) {
    const bool opens_epoch =
        calls == &comparison.added ? comparison.later_opens_epoch : comparison.earlier_opens_epoch;
    std::optional<std::set<std::uint64_t>::iterator> stretch;
    for (std::size_t i = 0; i < calls->size(); ++i) {
      const Call* call = (*calls)[i];
      if (is_waived(*call, Rule::changing_work) || (stretch && call->stack->is_in_backward()))
        continue;
      if (opens_epoch && is_library_reset(*call)) {
        findings.add(*call, {Rule::changing_work, Level::note,
                             fmt::format("{} runs only in an epoch's first step", describe(*call)),
                             "a graph of a later step would leave it out",
                             "run the first step of each epoch eagerly"});
        continue;
      }
      const auto next = numbers.upper_bound(call->number);
      if (std::exchange(stretch, next) == next) continue;
      // A lone operation is best shown where it stands.
      const bool is_alone =
          i + 1 == calls->size() || numbers.upper_bound((*calls)[i + 1]->number) != next;
      report(*call, "runs in some steps and not in others",
             is_alone || comparison.pairs.empty() ? nullptr : branch_of(*call, common));
    }
  }
  // When a loop's length changes, its operations pair up out of order as well.
  if (!comparison.added.empty() || !comparison.removed.empty()) return;
  for (const Call* call : comparison.reordered)
    report(*call, "changes its place in the step", nullptr);
}

bool check_reshaped(const Comparison& comparison, Findings& findings) {
  std::vector<const Call*> resized;
  for (const auto& [slot, later] : comparison.pairs) {
    if (is_resized(slot->latest, *later)) resized.push_back(later);
  }
  // Libraries pick other kernels for other sizes.
  std::unordered_set<std::uint64_t> replaced;
  for (const Call* call : comparison.removed) replaced.insert(whole_path(*call));
  for (const Call* call : comparison.added) {
    if (call->stack->is_inside_framework() && replaced.contains(whole_path(*call)))
      resized.push_back(call);
  }
  std::erase_if(resized, [](const Call* call) { return is_waived(*call, Rule::frozen_value); });
  std::unordered_set<std::uint64_t> places;
  for (const Call* call : resized) places.insert(call->stack->origin());
  if (places.size() < threshold::reshaped_places) return false;
  const Call& first = **std::ranges::min_element(resized, {}, &Call::number);
  findings.add(first,
               {.rule = Rule::frozen_value,
                .message = "the shapes in the step change between steps, from here on",
                .consequence = fmt::format("sizes change at {} places at once, as with a short "
                                           "last batch; a replay would keep those that it captured",
                                           places.size()),
                .help = help_for(first, "pad to a fixed size, or keep one graph for each size",
                                 "use drop_last=True, pad to a fixed shape, or keep one graph for "
                                 "each shape, as stepgraph.Step does"),
                .subject = Slot::shapes});
  return true;
}

}  // namespace stepgraph::rules
