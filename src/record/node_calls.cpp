#include "record/call_readers.hpp"

namespace stepgraph::record {

using namespace readers;

namespace {

void new_node(Call& call, const auto& p) {
  call.event.graph = number(p.hGraph);
  call.event.node = output(call, p.phGraphNode);
}

void child(Call& call, CUgraph graph) {
  call.event.work = Kind::graph_launch;
  call.event.handle = number(graph);
}

/// The driver is asked about the work of other nodes, but keeps no name for a child's original.
void new_node_of_any_type(Call& call, const auto& p) {
  new_node(call, p);
  if (call.event.result != 0) return;
  const CUgraphNodeParams& node = *p.nodeParams;
  if (node.type == CU_GRAPH_NODE_TYPE_GRAPH) child(call, node.graph.graph);
  for (unsigned i = 0; node.type == CU_GRAPH_NODE_TYPE_CONDITIONAL && i < node.conditional.size;
       ++i) {
    if (i > 0) call.more.push_back(call.event);
    child(call, node.conditional.phGraph_out[i]);
    call.event.flags |= trace::flag::external;
  }
}

void kernel_node(Call& call, const auto& node) {
  call.event.work = Kind::kernel;
  launch(call, node.func, node, node.kernelParams, node.extra);
  if constexpr (requires { node.kern; }) {
    if (!node.func) call.kernel = node.kern;
  }
}

/// `work` is looked at only after CUDA has accepted it.
void patch(Call& call, const auto& p, const auto* work) {
  call.event.graph = number(p.hGraphExec);
  call.event.node = number(p.hNode);
  if (call.event.result != 0) return;
  if constexpr (requires { work->func; }) {
    // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): CUDA accepts no null.
    kernel_node(call, *work);
  } else {
    read_node(*work, call);
  }
}

void patch_of_any_type(Call& call, const cuGraphExecNodeSetParams_params& p) {
  const CUgraphNodeParams* node = p.nodeParams;
  // Later versions of these structs only add members at the end.
  if (!node || node->type == CU_GRAPH_NODE_TYPE_KERNEL) {
    patch(call, p, node ? &node->kernel : nullptr);
  } else if (node->type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    patch(call, p, &node->memcpy.copyParams);
  } else if (node->type == CU_GRAPH_NODE_TYPE_MEMSET) {
    patch(call, p, reinterpret_cast<const CUDA_MEMSET_NODE_PARAMS*>(&node->memset));
  } else if (node->type == CU_GRAPH_NODE_TYPE_HOST) {
    patch(call, p, reinterpret_cast<const CUDA_HOST_NODE_PARAMS*>(&node->host));
  } else {
    call.event.kind = node->type == CU_GRAPH_NODE_TYPE_GRAPH ? Kind::graph_patch : Kind::other;
    call.event.handle = number(p.hGraphExec);
  }
}

}  // namespace

void readers::add_nodes(Table& table) {
  READ(cuGraphCreate, graph_create, e.handle = output(c, p.phGraph));
  READ(cuGraphAddMemsetNode, node_add, new_node(c, p));
  for (const char* name :
       {"cuGraphAddKernelNode", "cuGraphAddKernelNode_v2", "cuGraphAddMemcpyNode",
        "cuGraphAddHostNode", "cuGraphAddMemAllocNode", "cuGraphAddMemFreeNode",
        "cuGraphAddEventRecordNode", "cuGraphAddEventWaitNode", "cuGraphAddBatchMemOpNode"}) {
    table[name] = table["cuGraphAddMemsetNode"];  // The node and the graph come first in each.
  }
  READ(cuGraphAddChildGraphNode, node_add, new_node(c, p), child(c, p.childGraph));
  READ(cuGraphAddNode, node_add, new_node_of_any_type(c, p));
  READ(cuGraphAddNode_v2, node_add, new_node_of_any_type(c, p));

  READ(cuGraphDestroyNode, node_change, e.node = number(p.hNode));
  READ(cuGraphNodeSetParams, node_change, e.node = number(p.hNode), e.value = 1);
  for (const char* name :
       {"cuGraphKernelNodeSetParams", "cuGraphKernelNodeSetParams_v2", "cuGraphMemcpyNodeSetParams",
        "cuGraphMemsetNodeSetParams", "cuGraphHostNodeSetParams"}) {
    table[name] = table["cuGraphNodeSetParams"];  // The node comes first in each.
  }

  READ(cuGraphExecKernelNodeSetParams, node_change, patch(c, p, p.nodeParams));
  READ(cuGraphExecKernelNodeSetParams_v2, node_change, patch(c, p, p.nodeParams));
  READ(cuGraphExecMemcpyNodeSetParams, node_change, patch(c, p, p.copyParams));
  READ(cuGraphExecMemsetNodeSetParams, node_change, patch(c, p, p.memsetParams));
  READ(cuGraphExecHostNodeSetParams, node_change, patch(c, p, p.nodeParams));
  READ(cuGraphExecNodeSetParams, node_change, patch_of_any_type(c, p));
  READ(cuGraphNodeSetEnabled, node_change, e.graph = number(p.hGraphExec), e.node = number(p.hNode),
       e.value = p.isEnabled);
  READ(cuGraphExecChildGraphNodeSetParams, graph_patch, e.handle = number(p.hGraphExec));
}

void read_node(const CUDA_KERNEL_NODE_PARAMS& node, Call& call) { kernel_node(call, node); }

void read_node(const CUDA_MEMCPY3D& copy, Call& call) {
  call.event.work = Kind::copy;
  pitched_ends(call, copy);
}

void read_node(const CUDA_MEMSET_NODE_PARAMS& fill, Call& call) {
  call.event.work = Kind::memset;
  range(call, fill.dst, fill.width * fill.height * fill.elementSize);
  call.event.value = fill.value;
}

void read_node(const CUDA_HOST_NODE_PARAMS& function, Call& call) {
  call.event.work = Kind::host_function;
  call.event.handle = number(function.fn);
  call.event.value = number(function.userData);
}

}  // namespace stepgraph::record
