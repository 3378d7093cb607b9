#include "rules/discovery/optimizer_steps.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "rules/report/report.hpp"
#include "rules/thresholds.hpp"

namespace stepgraph::rules {
namespace {

using trace::Event;
using trace::Kind;

/// A draw and a guard go with the work that follows them.
bool is_work_of(const Event& event, const Event& update) {
  return (event.is_operation() || event.kind == Kind::synchronize ||
          event.kind == Kind::random_draw || event.kind == Kind::guard) &&
         event.thread == update.thread;
}

/// The innermost frame of `update` that is in a loop, among those down to `deepest`.
std::size_t loop_depth(const Event& update, std::size_t deepest) {
  for (std::size_t depth = std::min<std::size_t>(deepest, 63) + 1; depth-- > 0;) {
    if ((update.value >> depth & 1) != 0) return depth;
  }
  return deepest;
}

}  // namespace

void OptimizerSteps::pass_on(std::size_t count, ProcessChecker& checker) {
  for (; count > 0; --count, held_.pop_front()) checker.add(held_.front());
}

void OptimizerSteps::add(const Event& event, ProcessChecker& checker) {
  if (event.kind == Kind::optimizer_begin && depth_++ == 0) {
    const bool goes_on =
        iteration_ && !iteration_->optimizers.contains(event.handle) &&
        relate(position_of(iteration_->last_update), position_of(event)).order >= 0;
    if (!goes_on) begin_iteration(event, checker);
    if (iteration_) {
      iteration_->last_update = event;
      iteration_->optimizers.insert(event.handle);
    }
  }
  held_.push_back(event);
  if (depth_ > 0) pass_on(held_.size(), checker);
  if (event.kind == Kind::optimizer_end && depth_ > 0) --depth_;
  if (held_.size() <= threshold::calls_in_step) return;
  end_iteration(true, checker);
  // If this is a step's work, the share that steps cover will show it.
  if (!held_.empty()) pass_on(1, checker);
}

/// The index of the first operation before `end` that autograd records, and whose tensor still
/// lives there. It is `end` if there is none.
std::size_t OptimizerSteps::find_first_kept(std::size_t end) const {
  std::set<std::uint64_t> freed;
  std::size_t operation = end;
  std::size_t first = end;
  for (std::size_t i = end; i-- > 0;) {
    const Event& event = held_[i];
    if (event.is_operation()) operation = event.has(trace::flag::differentiated) ? i : end;
    if (event.kind == Kind::block_free) freed.insert(event.address);
    if (event.kind == Kind::block_allocate && freed.erase(event.address) == 0)
      first = std::min(first, operation);
  }
  return first;
}

/// The index of the forward pass's first operation, or the end if a closure is yet to run it.
std::size_t OptimizerSteps::find_forward(const Event& update) const {
  const auto backward = std::ranges::find_if(held_, [](const Event& event) {
    return event.is_operation() && event.stack->is_in_backward();
  });
  if (backward == held_.end()) return held_.size();
  // What lies after the update in the source, such as logging, belongs to the iteration before.
  const Position updated = position_of(update);
  const auto kept = held_.begin() + std::ptrdiff_t(find_first_kept(backward - held_.begin()));
  auto first = backward;
  for (auto event = backward; event != held_.begin();) {
    if (!is_work_of(*--event, update)) continue;
    if (relate(updated, position_of(*event)).order > 0) break;
    // An evaluation can make autograd's nodes too, as under autocast. It reads its result, and
    // keeps nothing for a backward pass.
    if (event->kind == Kind::synchronize && event < kept && kept != backward) break;
    if (event->has(trace::flag::differentiated)) first = event;
  }
  return first - held_.begin();
}

/// A loop that is a library's cannot be rearranged, so its own waits count wherever they are. Those
/// of a statement that runs a model belong to an evaluation.
std::vector<Event> OptimizerSteps::waits_before(std::size_t start, const Event& update,
                                                std::size_t loop) const {
  const Position updated = position_of(update);
  const auto& frames = update.stack->frames();
  const auto is_loop = [&](std::size_t index) {
    return loop < updated.size() && frames[index].get() == updated[loop];
  };
  if (loop >= updated.size() || std::ranges::any_of(update.stack->user_frames(), is_loop))
    return {};
  std::vector<Event> waits;
  std::set<std::uint32_t> evaluations;
  for (std::size_t i = 0; i < start; ++i) {
    if (!is_work_of(held_[i], update)) continue;
    const Position here = position_of(held_[i]);
    if (relate(updated, here).shared < loop || here.size() <= loop) continue;
    if (held_[i].stack->passes_file("/torch/nn/modules/")) evaluations.insert(here[loop]->line);
    if (held_[i].kind == Kind::synchronize || held_[i].kind == Kind::guard)
      waits.push_back(held_[i]);
  }
  std::erase_if(waits, [&](const Event& wait) {
    return evaluations.contains(position_of(wait)[loop]->line);
  });
  return waits;
}

bool OptimizerSteps::has_left_loop(std::size_t start, const Event& update, std::size_t loop) const {
  const Position updated = position_of(update);
  return std::ranges::any_of(held_ | std::views::take(start), [&](const Event& event) {
    return is_work_of(event, update) && relate(updated, position_of(event)).shared < loop;
  });
}

void OptimizerSteps::begin_iteration(const Event& update, ProcessChecker& checker) {
  // Where a second loop takes over from a first, its first iteration has seemed to go on from
  // theirs.
  end_iteration(!iteration_ || iteration_->optimizers.size() == 1 ||
                    iteration_->first_update.handle == update.handle,
                checker);
  std::size_t start = find_forward(update);
  const Position forward = position_of(start < held_.size() ? held_[start] : update);
  const std::size_t loop = loop_depth(update, relate(forward, position_of(update)).shared);
  for (std::size_t i = start; i-- > 0;) {
    if (!is_work_of(held_[i], update)) continue;
    const Relation relation = relate(forward, position_of(held_[i]));
    if (relation.shared <= loop || relation.order > 0) break;
    start = i;
  }
  const std::vector<Event> waits = waits_before(start, update, loop);
  const Event& first = start < held_.size() ? held_[start] : update;
  description_ = fmt::format("each step of {}, with the work for it from {}",
                             update.text.substr(0, update.text.find(' ')),
                             describe_place(first.stack->lead()));
  Event begin;
  if (has_left_loop(start, update, loop)) begin.flags = trace::flag::opens_epoch;
  pass_on(start, checker);

  begin.kind = Kind::step_begin;
  begin.thread = update.thread;
  begin.handle = update.handle;
  begin.value = ProcessChecker::optimizer_step;
  checker.add(begin);
  for (const Event& wait : waits) checker.add(wait);
  iteration_ = {update, update, {}, loop};
}

void OptimizerSteps::end_iteration(bool is_step, ProcessChecker& checker) {
  if (!iteration_) return;
  const Iteration iteration = std::move(*iteration_);
  iteration_.reset();
  const Position updated = position_of(iteration.last_update);
  std::size_t end = 0;
  for (std::size_t i = 0; i < held_.size(); ++i) {
    if (!is_work_of(held_[i], iteration.last_update)) continue;
    const Relation relation = relate(updated, position_of(held_[i]));
    if (relation.shared <= iteration.loop || relation.order <= 0) break;
    end = i + 1;
  }
  pass_on(end, checker);
  Event mark;
  mark.kind = Kind::step_end;
  mark.thread = iteration.first_update.thread;
  mark.value = is_step ? 0 : ProcessChecker::no_step;
  checker.add(mark);
}

void OptimizerSteps::finish(ProcessChecker& checker) {
  // A step that the program's end has cut short is judged as it stands, and compared with nothing.
  if (depth_ == 0) end_iteration(true, checker);
  pass_on(held_.size(), checker);
}

}  // namespace stepgraph::rules
