#include "record/driver.hpp"

#include <array>
#include <csignal>
#include <cstring>

namespace stepgraph::record {

struct Driver {
  CUresult (*version)(int*) = nullptr;
  CUresult (*set_context)(CUcontext) = nullptr;
  CUresult (*context_device)(CUdevice*) = nullptr;
  CUresult (*exchange_capture_mode)(CUstreamCaptureMode*) = nullptr;
  CUresult (*pointer_attributes)(unsigned, CUpointer_attribute*, void**, CUdeviceptr) = nullptr;
  CUresult (*function_parameter)(void*, std::size_t, std::size_t*, std::size_t*) = nullptr;
  CUresult (*kernel_parameter)(void*, std::size_t, std::size_t*, std::size_t*) = nullptr;
  CUresult (*function_name)(const char**, void*) = nullptr;
  CUresult (*kernel_name)(const char**, void*) = nullptr;
  CUresult (*function_module)(void**, void*) = nullptr;
  CUresult (*kernel_library)(void**, void*) = nullptr;  // Null before CUDA 12.5.
  CUresult (*node_type)(CUgraphNode, CUgraphNodeType*) = nullptr;
  CUresult (*kernel_node)(CUgraphNode, CUDA_KERNEL_NODE_PARAMS*) = nullptr;
  CUresult (*copy_node)(CUgraphNode, CUDA_MEMCPY3D*) = nullptr;
  CUresult (*memset_node)(CUgraphNode, CUDA_MEMSET_NODE_PARAMS*) = nullptr;
  CUresult (*host_node)(CUgraphNode, CUDA_HOST_NODE_PARAMS*) = nullptr;
  bool loaded = false;
};

namespace {

Driver load_driver() {
  Driver d;
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  d.loaded = library && find_symbol(library, "cuDriverGetVersion", d.version) &&
             find_symbol(library, "cuCtxSetCurrent", d.set_context) &&
             find_symbol(library, "cuCtxGetDevice", d.context_device) &&
             find_symbol(library, "cuThreadExchangeStreamCaptureMode", d.exchange_capture_mode) &&
             find_symbol(library, "cuPointerGetAttributes", d.pointer_attributes) &&
             find_symbol(library, "cuFuncGetParamInfo", d.function_parameter) &&
             find_symbol(library, "cuKernelGetParamInfo", d.kernel_parameter) &&
             find_symbol(library, "cuFuncGetName", d.function_name) &&
             find_symbol(library, "cuKernelGetName", d.kernel_name) &&
             find_symbol(library, "cuFuncGetModule", d.function_module) &&
             find_symbol(library, "cuGraphNodeGetType", d.node_type) &&
             find_symbol(library, "cuGraphKernelNodeGetParams_v2", d.kernel_node) &&
             find_symbol(library, "cuGraphMemcpyNodeGetParams", d.copy_node) &&
             find_symbol(library, "cuGraphMemsetNodeGetParams", d.memset_node) &&
             find_symbol(library, "cuGraphHostNodeGetParams", d.host_node);
  if (library) find_symbol(library, "cuKernelGetLibrary", d.kernel_library);
  return d;
}

const Driver& driver() {
  static const Driver api = load_driver();
  return api;
}

thread_local bool answering = false;

}  // namespace

int driver_major_version() {
  int version = 0;
  if (driver().version) driver().version(&version);
  return version / 1000;
}

bool driver_can_answer() { return driver().loaded; }

void touch_driver() { driver_major_version(); }

DriverQueries::~DriverQueries() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

bool DriverQueries::is_answering() { return answering; }

void DriverQueries::answer(const Driver& api) {
  answering = true;
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // They are the program's to handle.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  api.exchange_capture_mode(&mode);
  std::unique_lock lock{mutex_};
  while (true) {
    changed_.wait(lock, [&] { return question_ || stopping_; });
    if (stopping_) return;
    api.set_context(context_);
    (*question_)(api);
    api.set_context(nullptr);
    question_ = nullptr;
    changed_.notify_all();
  }
}

void DriverQueries::ask(CUcontext context, const Question& question) {
  if (!driver().loaded) return;
  std::unique_lock lock{mutex_};
  if (!thread_.joinable()) thread_ = std::thread{&DriverQueries::answer, this, driver()};
  context_ = context;
  question_ = &question;
  changed_.notify_all();
  changed_.wait(lock, [&] { return !question_; });
}

std::vector<trace::Parameter> DriverQueries::parameters(CUcontext context, void* kernel) {
  std::vector<trace::Parameter> found;
  ask(context, [&](const Driver& api) {
    for (const auto query : {api.function_parameter, api.kernel_parameter}) {
      std::size_t offset = 0;
      std::size_t size = 0;
      while (query(kernel, found.size(), &offset, &size) == CUDA_SUCCESS) {
        found.push_back({static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(size)});
      }
      if (!found.empty()) return;
    }
  });
  return found;
}

std::string DriverQueries::name(CUcontext context, void* kernel) {
  const char* name = nullptr;
  ask(context, [&](const Driver& api) {
    if (api.function_name(&name, kernel) != CUDA_SUCCESS) api.kernel_name(&name, kernel);
  });
  return name ? name : "";
}

std::uint64_t DriverQueries::module(CUcontext context, void* kernel) {
  void* module = nullptr;
  ask(context, [&](const Driver& api) {
    if (api.function_module(&module, kernel) != CUDA_SUCCESS && api.kernel_library) {
      api.kernel_library(&module, kernel);
    }
  });
  return reinterpret_cast<std::uintptr_t>(module);
}

void DriverQueries::read_node(CUcontext context, Call& call) {
  ask(context, [&](const Driver& api) {
    auto* node = reinterpret_cast<CUgraphNode>(call.event.node);
    const auto read = [&]<class Work>(CUresult (*get)(CUgraphNode, Work*)) {
      Work work;
      std::memset(&work, 0, sizeof work);
      if (get(node, &work) == CUDA_SUCCESS) record::read_node(work, call);
    };
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    api.node_type(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) read(api.kernel_node);
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY) read(api.copy_node);
    if (type == CU_GRAPH_NODE_TYPE_MEMSET) read(api.memset_node);
    if (type == CU_GRAPH_NODE_TYPE_HOST) read(api.host_node);
  });
}

int DriverQueries::device(CUcontext context) {
  CUdevice device = -1;
  ask(context, [&](const Driver& api) { api.context_device(&device); });
  return device;
}

std::optional<Allocation> DriverQueries::allocation(CUcontext context, std::uint64_t address) {
  Allocation found;
  unsigned type = 0;
  unsigned managed = 0;
  Allocation mapping;
  ask(context, [&](const Driver& api) {
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                     CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                     CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    std::array<void*, 7> values{&type,        &managed,         &found.device, &found.address,
                                &found.bytes, &mapping.address, &mapping.bytes};
    api.pointer_attributes(names.size(), names.data(), values.data(), address);
  });
  if (type == 0) return std::nullopt;
  // For memory from cuMemMap the range is the whole reservation, of which little may be mapped.
  if (address - mapping.address < mapping.bytes && mapping.bytes < found.bytes) {
    found.address = mapping.address;
    found.bytes = mapping.bytes;
  }
  if (address - found.address >= found.bytes) {
    found.address = address;
    found.bytes = 1;
  }
  if (type == CU_MEMORYTYPE_HOST) found.memory = trace::Memory::pinned;
  if (managed != 0) found.memory = trace::Memory::managed;
  return found;
}

}  // namespace stepgraph::record
