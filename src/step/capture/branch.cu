// `if` and `while` over a device value: conditional nodes in a capture, and a wait in an eager run.
#include <utility>

#include "cuda/at_exit.hpp"
#include "cuda/graph.hpp"
#include "record/graph_reader.hpp"
#include "record/watch.hpp"
#include "step/body_call.hpp"
#include "tensor/internals.hpp"

// Note [Arms]
// CUDA can capture straight into the graph of a conditional node. But when that capture fails,
// driver 580 destroys the graph, though the node still owns it, and the process crashes when the
// node goes. So each arm is captured into a graph of its own, and copied once it is whole. A
// conditional node cannot be copied, so a branch inside an arm is made in the arm's final graph,
// and an empty node keeps its place in the capture.

namespace stepgraph {
namespace {

using detail::BodyCall;
using detail::BodyRun;
using detail::CaptureLog;

__global__ void set_condition(cudaGraphConditionalHandle handle, const std::int32_t* condition) {
  cudaGraphSetConditional(handle, *condition != 0 ? 1 : 0);
}

bool read_condition(Frame& frame, cuda::Waiter& waiter, const Tensor<std::int32_t>& condition) {
  const record::Mute mute;
  const record::Allow wait{rules::Rule::host_sync};  // For stepgraph-check.
  std::int32_t& value = waiter.marks().condition;
  QueueInternals::call(frame, {condition}, {}, [&](cudaStream_t stream) {
    cuda::check(
        cudaMemcpyAsync(&value, condition.data(), sizeof value, cudaMemcpyDeviceToHost, stream),
        "read a branch's condition");
  });
  waiter.wait_for_stream();
  return value != 0;
}

cuda::CaptureState require_capture(cudaStream_t stream) {
  cuda::CaptureState state = cuda::capture_state(stream);
  if (state.graph == nullptr) throw Error{"the capture was lost at a branch"};
  return state;
}

// The handle is new in every capture, so audits must not see it.
void send_condition(Frame& frame, BodyRun& body, cudaGraphConditionalHandle handle,
                    const Tensor<std::int32_t>& condition) {
  const record::Mute mute;
  QueueInternals::call(frame, {condition}, {}, [&](cudaStream_t stream) {
    const std::int32_t* address = condition.data();
    set_condition<<<1, 1, 0, stream>>>(handle, address);
    cuda::check_last_error("add a branch to the graph");
    body.with_declarations([](auto& declared) { declared.withdraw(); });
    body.with_log([&](CaptureLog& log) {
      log.stand_in_for_last(
          stream,
          record::describe_call("_Z6branchPKi", {reinterpret_cast<std::uintptr_t>(address)}));
    });
  });
}

void fill_arm(const BodyCall::OpenArm& arm, cuda::Graph captured, detail::CaptureNotes& notes) {
  const cuda::Nodes nodes = cuda::nodes_of(captured.get());
  std::map<cudaGraphNode_t, cudaGraphNode_t> copies = arm.branches;
  for (cudaGraphNode_t node : nodes) {
    if (!copies.contains(node)) copies[node] = cuda::copy_to_arm(node, arm.target);
  }
  for (cudaGraphNode_t node : nodes) {
    const auto [parents, data] = cuda::dependencies_of(node);
    for (std::size_t i = 0; i < parents.size(); ++i) {
      cuda::add_edge(arm.target, copies.at(parents[i]), copies.at(node), data[i]);
    }
    if (auto note = notes.nodes.extract(node)) {
      note.key() = copies.at(node);
      notes.nodes.insert(std::move(note));
    }
  }
  notes.arm_captures.push_back(std::move(captured));
}

}  // namespace

void Frame::run_branch(const Tensor<std::int32_t>& condition, const Arm& then, const Arm& otherwise,
                       bool loops) {
  if (condition.size() != 1) throw UsageError{"a branch's condition must have one element"};
  if (!then) throw UsageError{"a branch needs an arm to run"};
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): an arm may drop the caller's.
  const Tensor<std::int32_t> kept = condition;
  const cuda::DeviceGuard guard{device()};
  BodyRun& run = body();
  const std::array scopes = run.begin_branch(loops);
  const auto run_arm = [&](std::size_t index, cudaStream_t on, const Arm& finish) {
    const stepgraph::record::Part part{scopes.at(index).part()};
    const BodyRun::Arm inside{run, on, scopes.at(index)};
    const cuda::AtExit leave{[this, outer = stream()] { set_stream(outer); }};
    set_stream(on);
    (index == 0 ? then : otherwise)();
    run.join_forks();
    if (finish) finish();
  };

  if (!run.is_captured()) {
    const auto holds = [&] { return read_condition(*this, run.device().waiter(), kept); };
    if (loops) {
      while (holds()) run_arm(0, stream(), {});
    } else if (const bool chosen = holds(); chosen || otherwise) {
      run_arm(chosen ? 0 : 1, stream(), {});
    }
    return;
  }

  std::vector<BodyCall::OpenArm>& open = call_->open_arms;
  cudaGraph_t outer = require_capture(stream()).graph;
  const cuda::Conditional branch = cuda::add_conditional(
      open.empty() ? outer : open.back().target,
      loops ? cudaGraphCondTypeWhile : cudaGraphCondTypeIf, otherwise ? 2 : 1);
  cudaGraphNode_t place = open.empty() ? branch.node : cuda::add_empty(outer);
  if (!open.empty()) open.back().branches[place] = branch.node;

  ++call_->unfinished_arms;
  for (std::size_t i = 0; i < branch.arms.size(); ++i) {
    open.push_back({branch.arms[i]});
    const cuda::AtExit close{[&] { open.pop_back(); }};
    cuda::Capture capture{run.arm_stream()};
    run_arm(i, run.arm_stream(), [&] {
      if (loops) send_condition(*this, run, branch.condition, kept);
      run.with_log([](CaptureLog& log) { log.end_graph(); });
    });
    cuda::Graph captured = capture.finish();
    require_capture(stream());
    run.with_log([&](CaptureLog& log) { fill_arm(open.back(), std::move(captured), log.notes()); });
  }
  send_condition(*this, run, branch.condition, kept);
  run.with_log([&](CaptureLog& log) {
    log.note_branch(place, require_capture(stream()).frontier.at(0));
    log.notes().nodes[place].arms = branch.arms;
  });
  cuda::continue_after(stream(), place);
  --call_->unfinished_arms;
}

}  // namespace stepgraph
