#include "order/schedule.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "cuda/graph.hpp"
#include "order/small_copies.hpp"
#include "step/capture/reorder.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::python {
namespace {

bool is_plain(cudaGraphNodeType type) {
  return type == cudaGraphNodeTypeKernel || type == cudaGraphNodeTypeMemcpy ||
         type == cudaGraphNodeTypeMemset;
}

bool is_address(std::uint64_t word) {
  return word >> 32U != 0 && word >> 48U == 0 &&
         record::memory_at(reinterpret_cast<const void*>(word)) != trace::Memory::pageable;
}

std::string name_of(const trace::Event& node) {
  if (node.kernel) return trace::short_name(trace::demangle(node.kernel->name));
  if (node.kind == trace::Kind::copy) return "a copy";
  return node.kind == trace::Kind::memset ? "a memset" : "a node that is no kernel";
}

}  // namespace

bool Operations::end(bool is_known) {
  if (!is_known) declarations_.withdraw();
  declarations_.end();
  if (notes_.nodes.empty()) return false;
  for (const auto& [node, note] : notes_.nodes) owners_[node] = count_;
  notes_.nodes.clear();
  ++count_;
  return true;
}

std::optional<std::size_t> Operations::owner_of(cudaGraphNode_t node) const {
  const auto found = owners_.find(node);
  return found != owners_.end() ? std::optional{found->second} : std::nullopt;
}

Schedule::Schedule(cudaGraph_t graph, const Operations& operations)
    : graph_{record::read_capture(std::array{record::SegmentToRead{graph, std::nullopt}}, {})} {
  // CUDA lets no edge or node be removed from a graph that allocates.
  const bool allocates = std::ranges::any_of(graph_.handles, [](const auto& handle) {
    return handle.type == cudaGraphNodeTypeMemAlloc || handle.type == cudaGraphNodeTypeMemFree;
  });
  for (const auto& handle : graph_.handles) {
    owners_.push_back(allocates ? std::nullopt : operations.owner_of(handle.node));
  }
}

std::map<std::size_t, std::vector<std::uint64_t>> Schedule::addresses() const {
  std::map<std::size_t, std::vector<std::uint64_t>> found;
  std::set<std::size_t> opaque;
  for (std::size_t node = 0; node < owners_.size(); ++node) {
    const std::optional<std::size_t> owner = owners_[node];
    if (!owner) continue;
    const trace::Event& work = graph_.model.nodes[node];
    std::vector<std::uint64_t>& own = found[*owner];
    if (work.kernel && work.kernel->is_pytorchs()) continue;
    const bool is_unread = work.kernel && work.arguments.empty();
    if (is_unread || !is_plain(graph_.handles[node].type)) opaque.insert(*owner);
    record::each_word(work, [&](std::uint64_t word, std::uint32_t) {
      if (is_address(word)) own.push_back(word);
    });
  }
  for (const std::size_t operation : opaque) found.erase(operation);
  return found;
}

void Schedule::declare(const std::map<std::size_t, Touches>& touches) {
  plan::Graph& model = graph_.model;
  for (std::size_t node = 0; node < owners_.size(); ++node) {
    model.touches[node].clear();
    const std::optional<std::size_t> owner = owners_[node];
    const auto known = owner ? touches.find(*owner) : touches.end();
    if (known == touches.end()) continue;
    for (const auto& [begin, end, writes] : known->second) {
      if (begin < end) model.touches[node].push_back({begin, end, writes});
    }
  }
  turn_small_copies_into_kernels(graph_);
  runs_ = plan::runs_of(model);
  std::erase_if(runs_, [&](const plan::Run& run) { return model.notes[run.front()].is_inner; });
  std::vector<std::size_t> places(owners_.size());
  const auto order = plan::in_order_of_edges(plan::schedule(model, plan::Order::contrary));
  for (std::size_t place = 0; place < order.size(); ++place) places[order[place]] = place;
  contrary_ = runs_;
  for (plan::Run& run : contrary_) {
    std::ranges::sort(run, {}, [&](std::size_t node) { return places[node]; });
  }
}

std::vector<std::vector<std::size_t>> Schedule::movable_runs() const {
  std::vector<std::vector<std::size_t>> all(runs_.size());
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    if (runs_[i] == contrary_[i]) continue;
    for (const std::size_t node : runs_[i]) all[i].push_back(owners_[node].value_or(0));
    all[i].erase(std::ranges::unique(all[i]).begin(), all[i].end());
  }
  return all;
}

std::vector<std::tuple<std::optional<std::size_t>, std::string>> Schedule::barriers() const {
  std::vector<std::tuple<std::optional<std::size_t>, std::string>> found;
  const plan::Graph& model = graph_.model;
  for (const plan::Run& run : runs_) {
    const std::size_t node = run.front();
    if (std::ranges::any_of(model.touches[node], &plan::Touch::writes)) continue;
    found.emplace_back(owners_[node], name_of(model.nodes[node]));
  }
  return found;
}

bool Schedule::may_write(std::uint64_t begin, std::uint64_t end) const {
  bool may = false;
  for (std::size_t node = 0; node < owners_.size() && !may; ++node) {
    const std::vector<plan::Touch>& touches = graph_.model.touches[node];
    for (const plan::Touch& touch : touches) {
      may |= touch.writes && touch.begin < end && begin < touch.end;
    }
    if (!touches.empty()) continue;
    record::each_word(graph_.model.nodes[node], [&](std::uint64_t word, std::uint32_t) {
      may |= begin <= word && word < end;
    });
  }
  return may;
}

void Schedule::begin_rehearsal(const std::vector<std::vector<Region>>& regions, bool is_contrary) {
  end_rehearsal();
  arrange(false);
  std::vector<Rehearsal::Trial> trials(runs_.size());
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    if (runs_[i] == contrary_[i]) continue;
    trials[i] = {is_contrary ? contrary_[i] : runs_[i], regions.at(i)};
  }
  rehearsal_ = std::make_unique<Rehearsal>(graph_, runs_, trials);
}

std::vector<Difference> Schedule::differences(cudaStream_t stream) const {
  if (!rehearsal_) throw Error{"no rehearsal has begun"};
  return rehearsal_->differences(stream);
}

void Schedule::arrange(bool by_data) {
  std::exchange(reordering_, {}).undo();
  graph_.model.scheduled = graph_.model.parents;
  if (by_data) reordering_ = detail::reorder(graph_, plan::Order::by_data, false);
}

}  // namespace stepgraph::python
