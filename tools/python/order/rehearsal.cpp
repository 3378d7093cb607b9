#include "order/rehearsal.hpp"

#include <algorithm>
#include <array>

#include "cuda/graph.hpp"
#include "ledger/bytes.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::python {
namespace {

using cuda::check;

constexpr std::size_t alignment = 16;

/// Part of a tensor may have been overwritten as another type, which leaves broken elements.
Contents readable(const Region& region) {
  constexpr std::array<std::uint64_t, 6> element_bytes{1, 1, 2, 2, 4, 8};
  const auto [begin, end, contents] = region;
  const bool is_whole = (begin | end) % element_bytes.at(static_cast<std::size_t>(contents)) == 0;
  return is_whole ? contents : Contents::bytes;
}

/// A copy lies at the same place in its 16 bytes as the memory does.
std::size_t room_for(const Region& region) {
  const auto [begin, end, contents] = region;
  return ledger::round_up(begin % alignment + (end - begin), alignment);
}

cuda::Graph make_graph() {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), "make a rehearsal's graph");
  return cuda::Graph{graph, {cuda::current_device()}};
}

cuda::Graph trial_graph(const record::CapturedGraph& captured, const plan::Run& order,
                        const Piece* pieces, std::size_t count) {
  cuda::Graph graph = make_graph();
  cudaGraphNode_t last = add_pass(graph.get(), Pass::save, pieces, count);
  const auto append = [&](cudaGraphNode_t node) {
    cuda::add_edge(graph.get(), std::exchange(last, node), node);
  };
  for (const std::size_t node : order) {
    append(cuda::copy_to_arm(captured.handles[node].node, graph.get()));
  }
  append(add_pass(graph.get(), Pass::swap, pieces, count));
  return graph;
}

}  // namespace

Rehearsal::Additions::~Additions() {
  for (const auto& [graph, from, to] : edges) {
    try {
      cuda::remove_edge(graph, from, to, {});
    } catch (...) {  // NOLINT(bugprone-empty-catch): an edge too many changes no result.
    }
  }
  for (cudaGraphNode_t node : nodes) cuda::ignore(cudaGraphDestroyNode(node));
}

Rehearsal::Rehearsal(const record::CapturedGraph& graph, const std::vector<plan::Run>& runs,
                     const std::vector<Trial>& trials) {
  const std::vector<const Piece*> pieces = lay_out(trials);
  cudaGraphNode_t previous = nullptr;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const auto& first = graph.handles[runs[i].front()];
    const auto follow = [&](cudaGraphNode_t node) {
      if (previous != nullptr) order(first.graph, previous, node);
      previous = node;
    };
    const auto count = static_cast<std::size_t>(pieces[i + 1] - pieces[i]);
    if (!trials[i].order.empty()) {
      const cuda::Graph trial = trial_graph(graph, trials[i].order, pieces[i], count);
      cudaGraphNode_t node = nullptr;
      check(cudaGraphAddChildGraphNode(&node, first.graph, nullptr, 0, trial.get()),
            "add a rehearsal");
      follow(added_.nodes.emplace_back(node));
    }
    follow(first.node);
    previous = graph.handles[runs[i].back()].node;
    if (trials[i].order.empty()) continue;
    follow(added_.nodes.emplace_back(add_pass(first.graph, Pass::compare, pieces[i], count)));
  }
}

void Rehearsal::order(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
  if (std::ranges::count(cuda::dependencies_of(to).nodes, from) > 0) return;
  cuda::add_edge(graph, from, to);
  added_.edges.push_back({graph, from, to});
}

// The memory holds the differences, the pieces, and then the copies, whose room all trials share.
std::vector<const Piece*> Rehearsal::lay_out(const std::vector<Trial>& trials) {
  std::size_t piece_count = 0;
  std::size_t copy_bytes = 0;
  for (const Trial& trial : trials) {
    std::size_t bytes = 0;
    for (const Region& region : trial.regions) {
      const auto [begin, end, contents] = region;
      piece_count += ledger::round_up(end - begin, Piece::most_bytes) / Piece::most_bytes;
      bytes += room_for(region);
    }
    region_count_ += trial.regions.size();
    copy_bytes = std::max(copy_bytes, bytes);
  }
  const std::size_t pieces_at = region_count_ * sizeof(Difference);
  const std::size_t copies_at = pieces_at + piece_count * sizeof(Piece);
  static_assert(sizeof(Difference) % alignment == 0 && sizeof(Piece) % alignment == 0);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "ask for the free memory");
  if (copies_at + copy_bytes > free / 2) {
    throw Error{"a check needs " + ledger::format_bytes(copies_at + copy_bytes) +
                ", which is over half of the free memory"};
  }
  void* made = nullptr;
  check(cudaMalloc(&made, copies_at + copy_bytes), "allocate a rehearsal's memory");
  memory_ = {static_cast<std::byte*>(made), {cuda::current_device()}};

  std::vector<Piece> pieces;
  auto* const on_device = reinterpret_cast<Piece*>(memory_.get() + pieces_at);
  std::vector<const Piece*> starts{on_device};
  auto* difference = reinterpret_cast<Difference*>(memory_.get());
  for (const Trial& trial : trials) {
    std::byte* copy = memory_.get() + copies_at;
    for (const Region& region : trial.regions) {
      const auto [begin, end, contents] = region;
      for (std::uint64_t at = begin; at < end; at += Piece::most_bytes) {
        pieces.push_back(
            {reinterpret_cast<std::byte*>(at), copy + begin % alignment + (at - begin), difference,
             static_cast<std::uint32_t>(std::min(end - at, Piece::most_bytes)), readable(region)});
      }
      copy += room_for(region);
      ++difference;
    }
    starts.push_back(on_device + pieces.size());
  }
  const cuda::Stream stream = cuda::make_stream();
  constexpr const char* preparing = "prepare a rehearsal";
  check(cudaMemsetAsync(made, 0, pieces_at, stream.get()), preparing);
  check(cudaMemcpyAsync(on_device, pieces.data(), copies_at - pieces_at, cudaMemcpyHostToDevice,
                        stream.get()),
        preparing);
  check(cudaStreamSynchronize(stream.get()), preparing);
  return starts;
}

std::vector<Difference> Rehearsal::differences(cudaStream_t stream) const {
  std::vector<Difference> found(region_count_);
  constexpr const char* reading = "read a rehearsal's result";
  check(cudaMemcpyAsync(found.data(), memory_.get(), found.size() * sizeof(Difference),
                        cudaMemcpyDeviceToHost, stream),
        reading);
  check(cudaStreamSynchronize(stream), reading);
  return found;
}

}  // namespace stepgraph::python
