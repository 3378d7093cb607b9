#include "record/graph_reader.hpp"

#include <algorithm>
#include <unordered_map>

#include "cuda/driver.hpp"
#include "cuda/graph.hpp"
#include "record/packed.hpp"

namespace stepgraph::record {
namespace {

using cuda::check;
using trace::Event;
using trace::Kind;
using trace::Memory;
using Note = plan::Graph::Note;

constexpr const char* reading = "read a graph's node";

std::uint64_t number(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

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

class GraphReader {
 public:
  explicit GraphReader(const detail::CaptureNotes& notes) : notes_{notes} {}

  void add_segment(const SegmentToRead& segment);
  CapturedGraph take() { return std::move(read_); }

 private:
  void append(cudaGraph_t graph, const Note& around);
  std::size_t append_node(CapturedGraph::Handle handle, std::vector<std::size_t> parents,
                          const Note& around);
  Event read_node(cudaGraphNode_t node, cudaGraphNodeType type);
  Event read_kernel(cudaGraphNode_t node);
  const trace::KernelPtr& describe(const CUDA_KERNEL_NODE_PARAMS& launch);

  const detail::CaptureNotes& notes_;
  CapturedGraph read_;
  std::size_t segment_ = 0;
  std::unordered_map<std::size_t, std::size_t> first_nodes_;  // By stand-in.
  std::unordered_map<const void*, trace::KernelPtr> kernels_;
};

void GraphReader::add_segment(const SegmentToRead& segment) {
  const std::size_t first = read_.model.nodes.size();
  Note note;
  note.segment = segment_++;
  append(segment.graph, note);
  rebase_graph_memory(std::span{read_.model.nodes}.subspan(first));
  if (!segment.then) return;
  note.is_inner = true;
  read_.model.add(*segment.then, {}, note);
  read_.handles.emplace_back();
}

void GraphReader::append(cudaGraph_t graph, const Note& around) {
  const cuda::Nodes nodes = cuda::nodes_of(graph);
  std::unordered_map<cudaGraphNode_t, std::size_t> places;
  places.reserve(nodes.size());
  for (cudaGraphNode_t node : nodes) places.emplace(node, places.size());
  plan::Parents parents(nodes.size());
  std::vector<std::vector<cudaGraphEdgeData>> edges(nodes.size());
  for (std::size_t place = 0; place < nodes.size(); ++place) {
    cuda::Dependencies found = cuda::dependencies_of(nodes[place]);
    for (cudaGraphNode_t parent : found.nodes) parents[place].push_back(places.at(parent));
    edges[place] = std::move(found.data);
  }
  if (read_.handles.empty()) {
    read_.model.reserve(nodes.size());
    read_.handles.reserve(nodes.size());
  }
  std::vector<std::size_t> numbers(nodes.size());
  for (const std::size_t place : plan::in_order_of_edges(parents)) {
    for (std::size_t& parent : parents[place]) parent = numbers[parent];
    numbers[place] = append_node({graph, nodes[place], std::move(edges[place])},
                                 std::move(parents[place]), around);
  }
}

std::size_t GraphReader::append_node(CapturedGraph::Handle handle, std::vector<std::size_t> parents,
                                     const Note& around) {
  static const detail::CaptureNotes::Node unknown;
  const auto entry = notes_.nodes.find(handle.node);
  const detail::CaptureNotes::Node& known = entry != notes_.nodes.end() ? entry->second : unknown;
  plan::Graph& model = read_.model;
  const std::size_t number = model.nodes.size();
  Note note = around;
  note.is_branch = !known.arms.empty();
  note.is_beside_branch = known.is_beside_branch;
  note.starts_early = known.starts_early;
  note.section = notes_.sections[known.section];

  const auto type = note.is_branch ? cudaGraphNodeTypeConditional : cuda::type_of(handle.node);
  Event work;
  if (!known.stand_in) {
    work = read_node(handle.node, type);
  } else if (const auto [first, is_new] = first_nodes_.emplace(*known.stand_in, number); is_new) {
    work = notes_.stand_ins[*known.stand_in];
  } else {
    note.part_of = first->second;
  }
  std::vector<cudaGraph_t> inside = known.arms;
  if (type == cudaGraphNodeTypeGraph && !known.stand_in) {
    check(cudaGraphChildGraphNodeGetGraph(handle.node, &inside.emplace_back()), reading);
  }
  handle.type = type;
  model.add(std::move(work), std::move(parents), std::move(note), known.touches);
  read_.handles.push_back(std::move(handle));

  Note inner = around;
  inner.is_inner = true;
  for (cudaGraph_t graph : inside) {
    append(graph, inner);
    // So that work which moves to the other arm, or out of the branch, shows as a change.
    model.nodes[number].bytes = model.nodes[number].bytes << 32U | (model.nodes.size() - number);
  }
  for (Event& node : std::span{model.nodes}.subspan(number)) node.allowed |= known.waived;
  return number;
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

}  // namespace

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

CapturedGraph read_capture(std::span<const SegmentToRead> segments,
                           const detail::CaptureNotes& notes) {
  GraphReader reader{notes};
  for (const SegmentToRead& segment : segments) reader.add_segment(segment);
  return reader.take();
}

}  // namespace stepgraph::record
