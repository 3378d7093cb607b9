#pragma once

#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "memory/frame/body_run.hpp"
#include "step/interruption.hpp"
#include "step/step_setup.hpp"

namespace stepgraph::detail {

/// Calls a step's body with a Frame, and is what that Frame asks about the Step.
struct BodyCall {
  /// The body's first segment has begun, and its last is left open.
  Flow run(BodyRun& body);
  void run_break(BodyRun& body, Interruption interruption);

  StepSetup& step;
  const Key& key;
  /// Ends the segment at a Break and, unless the rest is to be skipped, begins the next.
  std::function<Flow(Interruption)> on_break;
  std::thread::id thread = std::this_thread::get_id();
  bool skipped = false;
  int unfinished_arms = 0;

  /// The arms that are being captured, outermost first. See Note [Arms].
  struct OpenArm {
    cudaGraph_t target;
    /// For each branch inside it, the node in `target` that an empty node of its capture stands
    /// for.
    std::map<cudaGraphNode_t, cudaGraphNode_t> branches{};
  };
  std::vector<OpenArm> open_arms{};
};

}  // namespace stepgraph::detail
