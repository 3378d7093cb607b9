#include "rules/replay/graph_inputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "rules/model/access.hpp"
#include "rules/model/argument_heuristics.hpp"
#include "rules/thresholds.hpp"

namespace stepgraph::rules {

using trace::Kind;

void GraphInputs::add_graph(const Work& work) {
  for (const Node& node : work.nodes) {
    for (const Pointer& pointer : node.pointers) {
      const Region& buffer = pointer.buffer();
      if (buffer.born_in_capture) continue;
      written_at_.try_emplace(buffer.address);
      if (buffer.filler == 0) continue;
      Filler& filler = fillers_[buffer.filler];
      if (filler.elsewhere == buffer.born) filler = {};  // It was for this graph.
    }
  }
}

void GraphInputs::clear_blank(std::uint64_t begin, std::uint64_t end) {
  auto range = blank_.upper_bound(begin);
  if (range != blank_.begin() && std::prev(range)->second > begin) --range;
  while (range != blank_.end() && range->first < end) {
    const auto [first, last] = *range;
    range = blank_.erase(range);
    if (first < begin) blank_.emplace(first, begin);
    if (last > end) blank_.emplace(end, last);
  }
}

void GraphInputs::apply(const trace::Event& event) {
  if (event.result != 0 || !event.has(trace::flag::mapped) || written_at_.empty()) return;
  clear_blank(event.address, event.address + event.bytes);
  if (event.kind == Kind::allocate) blank_.emplace(event.address, event.address + event.bytes);
}

void GraphInputs::note_write(const Call& operation, const Pointer& pointer,
                             const CudaState& cuda_state) {
  if (blank_.empty()) return;
  if (operation.kind != Kind::kernel)
    return clear_blank(pointer.address, pointer.address + operation.bytes);
  // How far a kernel writes is not known, and its buffer may go on in the next mapping.
  std::uint64_t end = pointer.buffer().address + pointer.buffer().bytes;
  for (const Region* next = nullptr;
       !pointer.block && (next = cuda_state.allocation_at(end)) && next->mapped;) {
    end = next->address + next->bytes;
  }
  clear_blank(pointer.buffer().address, end);
}

void GraphInputs::add_eager(const Call& operation, const CudaState& cuda_state) {
  if (written_at_.empty()) return;
  for (const Pointer& pointer : operation.pointers) {
    const Region& buffer = pointer.buffer();
    const Access access = access_of(operation, pointer);
    if (access != Access::read) note_write(operation, pointer, cuda_state);
    const auto input = written_at_.find(buffer.address);
    if (input != written_at_.end()) {
      if (access != Access::read) input->second = operation.number;
      continue;
    }
    const auto filler =
        fillers_.find(access == Access::write ? whole_path(operation) : buffer.filler);
    if (filler != fillers_.end())
      filler->second.elsewhere = access == Access::write ? buffer.born : 0;
  }
}

void GraphInputs::check_rebound(const Graph& graph, const CudaState& cuda_state,
                                Findings& findings) {
  const auto is_waiting = [](const auto& filler) { return filler.second.elsewhere != 0; };
  if (graph.work->is_self_checking || std::ranges::none_of(fillers_, is_waiting)) return;
  std::unordered_map<std::uint64_t, const Node*> unfilled;  // By filler. Null if it filled any.
  for (const Node& node : graph.work->nodes) {
    for (const Pointer& pointer : node.pointers) {
      const Region& buffer = pointer.buffer();
      const auto filler = fillers_.find(buffer.filler);
      if (filler == fillers_.end() || !is_waiting(*filler) || !node.runs ||
          may_be_stale(node, pointer))
        continue;
      const Region* now = pointer.block ? cuda_state.block_at(pointer.address)
                                        : cuda_state.allocation_at(pointer.address);
      if (!now || now->born != buffer.born) continue;  // That is freed-memory.
      unfilled.try_emplace(buffer.filler,
                           access_of(node, pointer) == Access::write ? nullptr : &node);
      if (written_at_[buffer.address] > graph.last_launch) unfilled[buffer.filler] = nullptr;
    }
  }
  for (const auto& [path, node] : unfilled) {
    Filler& filler = fillers_[path];
    filler.elsewhere = 0;
    filler.times_ignored = node ? filler.times_ignored + 1 : 0;
    if (!node || filler.times_ignored < threshold::ignored_inputs) continue;
    findings.add(
        *node, {Rule::stale_input, error_if(!graph.patched),
                fmt::format("{} reads a buffer that the program no longer fills", describe(*node)),
                "the code that filled it before the capture now fills another, which nothing reads",
                help_for(*node, "copy each input into the buffer that was captured",
                         "keep the captured tensor, and refresh it with static.copy_(new)")});
  }
}

void GraphInputs::check_remapped(const Graph& graph, const CudaState& cuda_state,
                                 Findings& findings) {
  if (blank_.empty()) return;
  for (const Node& node : graph.work->nodes) {
    for (const Pointer& pointer : node.pointers) {
      const Region* now = cuda_state.allocation_at(pointer.address);
      if (!node.runs || !now || now->pages == pointer.allocation.pages ||
          pointer.allocation.pages == 0)
        continue;
      const auto after = blank_.upper_bound(pointer.address);
      if (after == blank_.begin() || std::prev(after)->second <= pointer.address) continue;
      if (access_of(node, pointer) == Access::read && !pointer.buffer().born_in_capture) {
        findings.add(
            node,
            {Rule::stale_input, error_if(!graph.patched),
             fmt::format("{} reads memory that has new pages since the capture", describe(node)),
             "nothing has written them, so the contents are lost",
             "fill or restore the buffer after mapping it again, before the next replay"});
      }
      note_write(node, pointer, cuda_state);
    }
  }
}

}  // namespace stepgraph::rules
