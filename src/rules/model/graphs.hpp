// Captured graphs, from the end of their capture through their replays.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "rules/model/traced_step.hpp"
#include "rules/report/finding.hpp"

namespace stepgraph::rules {

struct Capture {
  trace::Event begin;
  std::vector<Call> operations;
  bool empty = false;
};

/// A graph or an executable graph that stems from a capture.
struct Graph {
  std::shared_ptr<const Capture> capture;
  bool patched = false;           ///< Its nodes may no longer be the captured ones.
  std::uint64_t checked_at = 0;   ///< The event number when its memory was last checked.
  std::uint64_t last_launch = 0;  ///< The number of its latest replay, among all replays.

  const std::vector<Call>& operations() const { return capture->operations; }
};

/// Whether the allocation that `pointer` was in is still there, or is mapped there again.
bool still_exists(const Pointer& pointer, const CudaState& cuda_state);

class Graphs {
 public:
  /// Takes over a capture that succeeded as the graph `handle`.
  Graph& add(std::uint64_t handle, TracedStep step);
  bool contains(std::uint64_t handle) const { return graphs_.contains(handle); }
  /// Follows any event, and checks a replay before it happens.
  void apply(const trace::Event& event, const CudaState& cuda_state, Findings& findings);
  static void check_launch(Graph& graph, const CudaState& cuda_state, Findings& findings);

  std::uint64_t replays() const { return replays_; }

 private:
  void follow_ordering(const trace::Event& event);

  std::unordered_map<std::uint64_t, Graph> graphs_;
  std::uint64_t replays_ = 0;
  // The latest replay that each stream, each event and the host are known to come after.
  std::unordered_map<std::uint64_t, std::uint64_t> stream_after_;
  std::unordered_map<std::uint64_t, std::uint64_t> event_after_;
  std::uint64_t host_after_ = 0;
};

}  // namespace stepgraph::rules
