// `if` and `while` over a device value: conditional nodes in a capture, and a wait in an eager
// pass.
#include <array>
#include <utility>

#include "cuda/at_exit.hpp"
#include "cuda/graph.hpp"
#include "step/pass.hpp"

namespace stepgraph::detail {
namespace {

__global__ void set_condition(cudaGraphConditionalHandle handle, const std::int32_t* condition) {
  cudaGraphSetConditional(handle, *condition != 0 ? 1 : 0);
}

}  // namespace

void Pass::run_branch(const Tensor<std::int32_t>& condition, const Frame::Arm& then,
                      const Frame::Arm& otherwise, bool loops) {
  if (condition.size() != 1) throw UsageError{"a branch's condition must have one element"};
  if (!then) throw UsageError{"a branch needs an arm to run"};
  const cuda::DeviceGuard guard{frame_.device()};
  const std::array scopes{next_scope(loops), next_scope(loops)};

  if (!body_.is_captured()) {
    if (loops) {
      while (read_condition(condition)) run_arm(then, scopes[0], body_.stream());
    } else if (read_condition(condition)) {
      run_arm(then, scopes[0], body_.stream());
    } else if (otherwise) {
      run_arm(otherwise, scopes[1], body_.stream());
    }
    return;
  }

  cudaGraphConditionalHandle handle = 0;
  cudaGraph_t outer = position().graph;
  if (outer == nullptr) throw Error{"the capture was lost before a branch"};
  cuda::check(cudaGraphConditionalHandleCreate(&handle, outer, 0, 0), "add a branch to the graph");
  send_condition(handle, condition);
  const cuda::Conditional branch = cuda::add_conditional(
      body_.stream(), handle, loops ? cudaGraphCondTypeWhile : cudaGraphCondTypeIf,
      otherwise ? 2 : 1);
  annotations_.arms[branch.node] = branch.arms;

  const std::size_t before = position().nodes;
  for (std::size_t i = 0; i < branch.arms.size(); ++i) {
    ++unfinished_arms_;
    cuda::Capture capture{body_.arm_stream(), branch.arms[i]};
    const auto arm = [&] {
      (i == 0 ? then : otherwise)();
      body_.join_forks();
      if (loops) send_condition(handle, condition);
    };
    run_arm(arm, scopes.at(i), body_.arm_stream());
    capture.finish();
    --unfinished_arms_;
  }
  if (const std::size_t after = position().nodes; after > before) {
    annotations_.graphs[outer].beside_branches.push_back({before, after});
  }
}

void Pass::run_arm(const Frame::Arm& arm, Scope scope, cudaStream_t stream) {
  const record::Part part{part_of(scope)};
  const Body::Arm inside{body_, stream};
  cudaStream_t outer_stream = frame_.stream();
  const cuda::AtExit leave{[&, outer_scope = std::exchange(scope_, scope)] {
    scope_ = outer_scope;
    frame_.set_stream(outer_stream);
  }};
  frame_.set_stream(stream);
  note_waivers();
  arm();
  body_.join_forks();
}

bool Pass::read_condition(const Tensor<std::int32_t>& condition) {
  const record::Mute mute;
  const record::Allow wait{rules::Rule::host_sync};  // For stepgraph-check.
  cuda::Waiter& waiter = setup_.device().waiter();
  std::int32_t& value = waiter.marks().condition;
  frame_.call({condition}, {}, [&](cudaStream_t stream) {
    cuda::check(
        cudaMemcpyAsync(&value, condition.data(), sizeof value, cudaMemcpyDeviceToHost, stream),
        "read a branch's condition");
  });
  waiter.wait_for_stream();
  return value != 0;
}

// The handle is new in every capture, so audits must not see it.
void Pass::send_condition(cudaGraphConditionalHandle handle,
                          const Tensor<std::int32_t>& condition) {
  frame_.call({condition}, {}, [&](cudaStream_t stream) {
    const std::int32_t* address = condition.data();
    run_opaque(record::describe_call("_Z6branchPKi", {reinterpret_cast<std::uintptr_t>(address)}),
               [&] {
                 set_condition<<<1, 1, 0, stream>>>(handle, address);
                 cuda::check_last_error("add a branch to the graph");
               });
  });
}

}  // namespace stepgraph::detail
