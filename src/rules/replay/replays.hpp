// Judges graphs by how they are used: what has happened to their memory, inputs and settings by the
// time of each launch.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "rules/model/timeline.hpp"
#include "rules/model/warm_up.hpp"
#include "rules/replay/graph_inputs.hpp"
#include "rules/replay/graph_pools.hpp"

namespace stepgraph::rules {

class Replays {
 public:
  explicit Replays(bool keeps_warm_up) : keeps_warm_up_{keeps_warm_up} {}

  /// Takes a capture that succeeded. `checks_at_once` stands in for its launch and its warm-up.
  void add_capture(std::uint64_t handle, TracedStep step, bool checks_at_once,
                   const CudaState& cuda_state, Findings& findings);
  /// Follows any event, before `cuda_state` does.
  void apply(const Call& call, bool capture_open, const CudaState& cuda_state, Findings& findings);
  /// Adds what only the whole run can show.
  void finish(Findings& findings) const;

  /// Whether the event launches a graph of the program's own.
  bool is_replay(const trace::Event& event);
  std::uint64_t count() const { return replays_; }
  bool is_oversized() const { return graphs_.is_oversized(); }
  bool has_unknown_patches() const { return has_unknown_patches_; }

 private:
  struct Suspicion {
    Finding finding;
    std::uint64_t source;  ///< For a host buffer.
  };

  void launch(Graph& graph, const Call& call, const CudaState& cuda_state, Findings& findings);
  void follow_host_write(const Call& write, const CudaState& cuda_state, Findings& findings);
  void follow_communicator(const Call& range);

  bool keeps_warm_up_;
  Graphs graphs_;
  Timeline timeline_;
  WarmUp warm_up_;
  GraphPools pools_;
  GraphInputs inputs_;
  std::uint64_t replays_ = 0;
  bool has_unknown_patches_ = false;
  std::unordered_map<std::uint64_t, std::string> settings_;       // By optimizer.
  std::unordered_map<std::uint64_t, std::uint64_t> captures_of_;  // By warm_up_key().
  std::multimap<std::uint64_t, Suspicion> stale_;                 // Likewise.
  std::unordered_map<std::uint64_t, std::uint64_t> refilled_at_;  // By host address.
  std::optional<trace::Event> ending_communicator_;
};

}  // namespace stepgraph::rules
