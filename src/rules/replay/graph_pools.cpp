#include "rules/replay/graph_pools.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "rules/model/argument_heuristics.hpp"
#include "rules/report/report.hpp"

namespace stepgraph::rules {
namespace {

using trace::Event;
using trace::Kind;
using Span = GraphMemory::Span;

void make_disjoint(std::vector<Span>& spans) {
  std::ranges::sort(spans, {}, &Span::begin);
  std::uint64_t covered = 0;
  for (Span& span : spans) {
    span.begin = std::max(span.begin, covered);
    covered = std::max(covered, span.end);
  }
  std::erase_if(spans, [](const Span& span) { return span.begin >= span.end; });
}

const Span* overlap(const GraphMemory& memory, const Region& block) {
  const auto span = std::ranges::upper_bound(memory.spans, block.address, {}, &Span::end);
  return span != memory.spans.end() && span->begin < block.address + block.bytes ? &*span : nullptr;
}

/// Autograd adds a new gradient to `.grad`, and finds both in one place.
bool adds_gradient_to_itself(const Call& call) {
  const auto& frames = call.stack->frames();
  return call.pointers.size() > 2 &&
         std::ranges::count(call.pointers, call.pointers[0].address, &Pointer::address) ==
             std::ssize(call.pointers) &&
         std::ranges::any_of(frames, [](const trace::FramePtr& frame) {
           return frame->function.starts_with("torch::autograd::AccumulateGrad");
         });
}

}  // namespace

std::shared_ptr<GraphResult> GraphPools::result_at(const Call& call, const Pointer& pointer) const {
  const Entry* entry = results_.find(pointer.address);
  return entry && !may_be_stale(call, pointer) ? entry->result : nullptr;
}

void GraphPools::add_capture(Work& work, std::uint64_t born, const CudaState& cuda_state) {
  if (!cuda_state.has_blocks() || work.is_self_checking) return;
  const auto memory = std::make_shared<GraphMemory>();
  memory->has_optimizer = !work.updates.empty();
  std::unordered_set<std::uint64_t> seen;
  for (const Node& node : work.nodes) {
    for (const Pointer& pointer : node.pointers) {
      if (!pointer.block || may_be_stale(node, pointer) || !seen.insert(pointer.block->born).second)
        continue;
      const Region& block = *pointer.block;
      const Access access = access_of(node, pointer);
      if (block.born < born) {
        if (auto result = result_at(node, pointer))
          memory->imports.push_back({std::move(result), access});
        continue;
      }
      memory->spans.push_back(
          {block.address, block.address + block.bytes, node.stack, node.allowed});
      const Region* now = cuda_state.block_at(block.address);
      if (!now || now->born != block.born) continue;
      auto result = std::make_shared<GraphResult>();
      result->block = block;
      result->first_use = node;
      result->first_access = access;
      result->is_optimizer_state = node.in_optimizer && access == Access::write;
      result->maker = memory;
      memory->results.push_back(result);
      results_.insert({block.address, block.bytes, std::move(result)});
    }
  }
  make_disjoint(memory->spans);
  std::erase_if(captures_, [](const auto& capture) { return capture.expired(); });
  captures_.push_back(memory);
  work.memory.push_back(memory);
}

void GraphPools::apply(const Event& event, const CudaState& cuda_state) {
  if (event.kind == Kind::optimizer_end) last_update_ = cuda_state.now();
  if (event.kind == Kind::block_allocate) results_.erase(event.address, event.bytes);
  const Entry* entry = event.kind == Kind::block_free ? results_.find(event.address) : nullptr;
  if (entry) entry->result->is_dropped = true;
}

void GraphPools::check_use(GraphResult& result, Access access, std::uint64_t now,
                           Findings& findings) const {
  result.used_at = now;
  result.holds_unread_data = false;
  if (access == Access::write) result.filled_at = now;
  const auto maker = result.maker.lock();
  // With neither end known, it may be a library's workspace, whose contents nobody needs.
  const bool matters = access == Access::read || result.first_access == Access::write;
  if (access == Access::write || !maker || !matters) return;
  const std::uint64_t set_at = std::max(maker->replayed_at, result.filled_at);
  if (set_at == 0 && access != Access::read) {
    result.filled_at = now;
    return;
  }
  if (set_at == 0) {
    findings.add(result.first_use,
                 {Rule::stale_input, Level::error,
                  "a tensor that is made in a capture is used before that graph has been replayed",
                  "a capture runs nothing, so the tensor holds whatever was there before",
                  "make it before the capture, or call replay() before using it"});
    return;
  }
  for (const auto& each : captures_) {
    const auto other = each.lock();
    const Span* span = other && other != maker && other->replayed_at > set_at
                           ? overlap(*other, result.block)
                           : nullptr;
    if (!span) continue;
    Event at;
    at.stack = span->first_use;
    at.allowed = span->allowed;
    findings.add(at,
                 {Rule::pool_aliasing, Level::error,
                  "a replay overwrites another graph's result, which is used afterwards",
                  "the graphs share a pool, and this tensor has the same memory as the one from " +
                      describe_place(result.first_use.stack->lead()),
                  "replay the graphs in the order of their capture, clone() the result first, or "
                  "give each graph its own pool"});
  }
}

void GraphPools::check_eager(const Call& operation, Findings& findings) {
  for (const Pointer& pointer : operation.pointers) {
    const auto result = result_at(operation, pointer);
    if (!result) continue;
    const Access access = access_of(operation, pointer);
    if (result->is_dropped) {
      result->used_at = operation.number;
      continue;
    }
    check_use(*result, access, operation.number, findings);
    // Clearing it is harmless.
    result->holds_unread_data = access == Access::write &&
                                (operation.kind == Kind::copy ||
                                 std::ranges::any_of(operation.pointers, [&](const Pointer& each) {
                                   return access_of(operation, each) == Access::read;
                                 }));
    std::erase_if(result->users,
                  [&](const Timeline::Mark& user) { return user.stream == operation.stream; });
    result->users.push_back({operation.stream, operation.number});
    if (&pointer != &operation.pointers.front() || !adds_gradient_to_itself(operation)) continue;
    findings.add(
        operation,
        {Rule::pool_aliasing, Level::error,
         "a gradient is accumulated into the graph's own buffer for it",
         "`.grad` is that buffer, so the replay has overwritten the earlier gradient",
         "give each parameter a gradient beforehand, and use zero_grad(set_to_none=False)"});
  }
}

void GraphPools::check_gradients(const GraphMemory& memory, Findings& findings) const {
  if (memory.has_optimizer || memory.replayed_at == 0 || last_update_ < memory.replayed_at) return;
  const GraphResult* dropped = nullptr;
  for (const auto& result : memory.results) {
    if (!result->first_use.stack->is_in_backward()) continue;
    if (result->used_at > memory.replayed_at) return;
    if (result->is_dropped && !dropped) dropped = result.get();
  }
  if (!dropped) return;
  findings.add(
      dropped->first_use,
      {Rule::stale_input, Level::error, "the gradients that a graph computes have been dropped",
       "replays fill memory that `.grad` no longer names, so the optimizer never sees them",
       "between replays use zero_grad(set_to_none=False), or do not clear them at all"});
}

void GraphPools::check_launch(GraphMemory& memory, Timeline::Mark launch, const Timeline& timeline,
                              Findings& findings) {
  for (const auto& [result, access] : memory.imports)
    check_use(*result, access, launch.number, findings);
  check_gradients(memory, findings);
  bool has_told_of_state = false;
  for (const auto& result : memory.results) {
    const auto is_pending = [&](Timeline::Mark user) {
      return !timeline.comes_after(launch.stream, user);
    };
    if (std::ranges::any_of(result->users, is_pending)) {
      findings.add(result->first_use,
                   {Rule::pool_aliasing, Level::error,
                    "a replay overwrites this result while another stream may still be using it",
                    "nothing makes the replay wait for that stream's work",
                    "before replay(), call torch.cuda.current_stream().wait_stream(other)"});
    }
    if (result->holds_unread_data && result->first_access != Access::read) {
      findings.add(
          result->first_use,
          {Rule::stale_input, Level::error,
           "the program fills this result of the graph as if it were an input",
           "the replay overwrites the data, and reads the tensor that it was captured with",
           "keep a name for the captured input, and copy_() into that"});
    }
    if (result->is_optimizer_state && memory.replayed_at != 0 &&
        !std::exchange(has_told_of_state, true)) {
      findings.add(result->first_use,
                   {Rule::stale_input, Level::error, "the optimizer makes its state in the capture",
                    "every replay starts that state afresh",
                    "call optimizer.step() at least once before the capture"});
    }
    result->users.clear();
    result->holds_unread_data = false;
  }
  memory.replayed_at = launch.number;
}

}  // namespace stepgraph::rules
