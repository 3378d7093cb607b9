#include "record/graph_reader.hpp"

#include <algorithm>

#include "cuda/driver.hpp"
#include "cuda/graph.hpp"
#include "record/packed.hpp"

namespace stepgraph::record {
namespace {

using cuda::check;
using trace::Event;
using trace::Kind;
using trace::Memory;

constexpr const char* reading = "read a graph's node";

std::uint64_t number(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

Memory memory_at(const void* address) {
  if (address == nullptr) return Memory::device;  // A CUDA array.
  cudaPointerAttributes attributes{};
  cuda::ignore(cudaPointerGetAttributes(&attributes, address));
  switch (attributes.type) {
    case cudaMemoryTypeHost: return Memory::pinned;
    case cudaMemoryTypeDevice: return Memory::device;
    case cudaMemoryTypeManaged: return Memory::managed;
    default: return Memory::pageable;
  }
}

std::uint64_t start_of(const cudaPitchedPtr& memory, const cudaPos& position) {
  if (memory.ptr == nullptr) return 0;
  return number(memory.ptr) + (position.z * memory.ysize + position.y) * memory.pitch + position.x;
}

void read_copy(cudaGraphNode_t node, Event& event) {
  cudaMemcpy3DParms copy{};
  check(cudaGraphMemcpyNodeGetParams(node, &copy), reading);
  event.kind = Kind::copy;
  event.address = start_of(copy.dstPtr, copy.dstPos);
  event.source = start_of(copy.srcPtr, copy.srcPos);
  event.memory = memory_at(copy.dstPtr.ptr);
  event.source_memory = memory_at(copy.srcPtr.ptr);
  event.bytes = copy.extent.width * copy.extent.height * copy.extent.depth;
}

void read_memset(cudaGraphNode_t node, Event& event) {
  cudaMemsetParams fill{};
  check(cudaGraphMemsetNodeGetParams(node, &fill), reading);
  event.kind = Kind::memset;
  event.address = number(fill.dst);
  event.bytes = fill.width * fill.height * fill.elementSize;
  event.value = fill.value;
}

/// cuBLAS packs a kernel's arguments into one buffer, which has the usual layout.
void copy_arguments(const CUDA_KERNEL_NODE_PARAMS& launch, Event& event) {
  const std::vector<trace::Parameter>& parameters = event.kernel->parameters;
  if (parameters.empty()) return;
  event.arguments.resize(parameters.back().offset + parameters.back().size);
  if (launch.kernelParams == nullptr) {
    if (launch.extra != nullptr) copy_packed_arguments(launch.extra, event.arguments);
    return;
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    std::memcpy(&event.arguments[parameters[i].offset], launch.kernelParams[i], parameters[i].size);
  }
}

void rebase_graph_memory(std::span<Event> nodes) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> blocks;
  for (Event& node : nodes) {
    if (node.kind == Kind::allocate) blocks.emplace_back(node.address, node.bytes);
    if (blocks.empty()) continue;
    each_word(node, [&](std::uint64_t& word, std::uint32_t) {
      for (std::size_t i = blocks.size(); i-- > 0;) {
        if (word - blocks[i].first >= blocks[i].second) continue;
        if (&word == &node.address) node.memory = Memory::device;
        if (&word == &node.source) node.source_memory = Memory::device;
        word = graph_memory_base + (std::uint64_t{i} << 40U) + (word - blocks[i].first);
        return;
      }
    });
  }
}

}  // namespace

Event describe_call(const char* signature, std::initializer_list<std::uint64_t> arguments) {
  constexpr std::uint32_t word = sizeof(std::uint64_t);
  std::vector<trace::Parameter> parameters;
  parameters.reserve(arguments.size());
  for (std::uint32_t i = 0; i < arguments.size(); ++i) parameters.push_back({i * word, word});
  Event event;
  event.kind = Kind::kernel;
  event.kernel = trace::make_kernel(signature, 0, std::move(parameters));
  event.arguments.resize(arguments.size() * word);
  std::memcpy(event.arguments.data(), arguments.begin(), event.arguments.size());
  return event;
}

void GraphReader::read(cudaGraph_t graph, const Annotations& annotations, GraphRecord& record) {
  const std::size_t first = record.nodes.size();
  append(graph, annotations, record);
  rebase_graph_memory(std::span{record.nodes}.subspan(first));
}

void GraphReader::append(cudaGraph_t graph, const Annotations& annotations, GraphRecord& record) {
  const Annotations::OfGraph none;
  const auto known = annotations.graphs.find(graph);
  const Annotations::OfGraph& notes = known != annotations.graphs.end() ? known->second : none;
  const cuda::Nodes nodes = cuda::nodes_of(graph);
  std::unordered_map<cudaGraphNode_t, std::size_t> index_of;
  index_of.reserve(nodes.size());
  for (std::size_t i = 0; i < nodes.size();) {
    const std::size_t first = record.nodes.size();
    std::size_t next = i + 1;
    if (const auto stand_in = notes.stand_ins.find(i); stand_in != notes.stand_ins.end()) {
      record.nodes.push_back(stand_in->second.meaning);
      record.parents.emplace_back();
      next = stand_in->second.nodes.last;
    } else {
      append_node(nodes[i], annotations, record);
    }
    if (const auto after = notes.waived.upper_bound(i); after != notes.waived.begin()) {
      const std::uint32_t waived = std::prev(after)->second;
      for (Event& node : std::span{record.nodes}.subspan(first)) node.allowed |= waived;
    }
    for (; i < next; ++i) index_of[nodes.at(i)] = first;
  }
  for (cudaGraphNode_t node : nodes) {
    const std::size_t index = index_of[node];
    std::vector<std::size_t>& parents = record.parents[index];
    for (cudaGraphNode_t parent : cuda::dependencies_of(node).nodes) {
      parents.push_back(index_of[parent]);
    }
    std::erase(parents, index);
    std::ranges::sort(parents);
    parents.erase(std::unique(parents.begin(), parents.end()), parents.end());
  }
  for (const auto [first, last] : notes.beside_branches) {
    for (std::size_t i = first; i < last; ++i) record.beside_branches.push_back(index_of[nodes[i]]);
  }
}

void GraphReader::append_node(cudaGraphNode_t node, const Annotations& annotations,
                              GraphRecord& record) {
  const auto arms = annotations.arms.find(node);
  const cudaGraphNodeType type =
      arms != annotations.arms.end() ? cudaGraphNodeTypeConditional : cuda::type_of(node);
  const std::size_t index = record.nodes.size();
  record.nodes.push_back(read_node(node, type));
  record.parents.emplace_back();
  if (type == cudaGraphNodeTypeGraph) {
    cudaGraph_t child = nullptr;
    check(cudaGraphChildGraphNodeGetGraph(node, &child), reading);
    append(child, annotations, record);
  }
  if (arms == annotations.arms.end()) return;
  for (cudaGraph_t arm : arms->second) {
    append(arm, annotations, record);
    // So that work which moves to the other arm, or out of the branch, shows as a change.
    record.nodes[index].bytes = record.nodes[index].bytes << 32U | (record.nodes.size() - index);
  }
}

Event GraphReader::read_node(cudaGraphNode_t node, cudaGraphNodeType type) {
  if (type == cudaGraphNodeTypeKernel) return read_kernel(node);
  Event event;
  if (type == cudaGraphNodeTypeMemcpy) {
    read_copy(node, event);
  } else if (type == cudaGraphNodeTypeMemset) {
    read_memset(node, event);
  } else if (type == cudaGraphNodeTypeHost) {
    cudaHostNodeParams call{};
    check(cudaGraphHostNodeGetParams(node, &call), reading);
    event.kind = Kind::host_function;
    event.handle = reinterpret_cast<std::uintptr_t>(call.fn);
    event.value = number(call.userData);
  } else if (type == cudaGraphNodeTypeMemAlloc) {
    cudaMemAllocNodeParams allocation{};
    check(cudaGraphMemAllocNodeGetParams(node, &allocation), reading);
    event.kind = Kind::allocate;
    event.address = number(allocation.dptr);
    event.bytes = allocation.bytesize;
  } else {
    event.value = type;
  }
  return event;
}

Event GraphReader::read_kernel(cudaGraphNode_t node) {
  CUDA_KERNEL_NODE_PARAMS launch{};
  check(cuda::driver().kernel_node(node, &launch), reading);
  Event event;
  event.kind = Kind::kernel;
  event.kernel = describe(launch);
  event.grid = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  event.block = {launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  event.bytes = launch.sharedMemBytes;
  copy_arguments(launch, event);
  return event;
}

const trace::KernelPtr& GraphReader::describe(const CUDA_KERNEL_NODE_PARAMS& launch) {
  const auto ask = [&](auto* handle, auto name_of, auto parameter_of) -> const trace::KernelPtr& {
    const char* name = nullptr;
    if (name_of(&name, handle) != CUDA_SUCCESS) name = "";
    trace::KernelPtr& kernel = kernels_[handle];
    if (kernel && kernel->name == name) return kernel;  // An unloaded kernel's handle is reused.
    std::vector<trace::Parameter> parameters;
    std::size_t offset = 0;
    std::size_t size = 0;
    while (parameter_of(handle, parameters.size(), &offset, &size) == CUDA_SUCCESS) {
      parameters.push_back({static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(size)});
    }
    kernel = trace::make_kernel(name, number(handle), std::move(parameters));
    return kernel;
  };
  const cuda::Driver& driver = cuda::driver();
  return launch.func != nullptr ? ask(launch.func, driver.function_name, driver.function_parameter)
                                : ask(launch.kern, driver.kernel_name, driver.kernel_parameter);
}

}  // namespace stepgraph::record
