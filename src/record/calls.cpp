#include "record/calls.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "record/call_readers.hpp"

namespace stepgraph::record {
namespace {

using namespace readers;

/// Copies and memsets without a stream parameter block, and use a default stream.
void on_stream_of(Call& call, const auto& p) {
  if constexpr (requires { p.hStream; }) {
    on_stream(call, p.hStream);
  } else {
    on_stream(call, nullptr);
    call.event.flags |= trace::flag::blocking;
  }
}

void launch_with_attributes(Call& call, const cuLaunchKernelEx_params& p) {
  if (!p.config) return;
  launch(call, p.f, *p.config, p.kernelParams, p.extra);
  if (!p.config->attrs) return;
  for (const CUlaunchAttribute& attribute : std::span{p.config->attrs, p.config->numAttrs}) {
    const CUlaunchAttributeValue& value = attribute.value;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      call.event.value =
          trace::pack_size({value.clusterDim.x, value.clusterDim.y, value.clusterDim.z});
    } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT) {
      call.recorded.push_back(number(value.programmaticEvent.event));
    } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT) {
      call.recorded.push_back(number(value.launchCompletionEvent.event));
    }
  }
}

void copy(Call& call, const auto& p, auto destination, auto source) {
  range(call, destination, p.ByteCount);
  call.event.source = number(source);
  on_stream_of(call, p);
}

void pitched_copy(Call& call, const auto& p) {
  on_stream_of(call, p);
  if (p.pCopy) pitched_ends(call, *p.pCopy);
}

[[maybe_unused]] void batch_copy(Call& call, const auto& p) {
  on_stream(call, p.hStream);
  for (std::size_t i = 0; i < p.count && p.dsts && p.srcs && p.sizes; ++i) {
    if (i > 0) call.more.push_back(call.event);
    range(call, p.dsts[i], p.sizes[i]);
    call.event.source = p.srcs[i];
  }
}

void fill(Call& call, const auto& p, auto value) {
  call.event.address = p.dstDevice;
  call.event.value = value;
  if constexpr (requires { p.N; }) {
    call.event.bytes = p.N * sizeof value;
  } else {
    extent(call, p.Width * sizeof value, p.Height, 1);
  }
  on_stream_of(call, p);
}

void stream_value(Call& call, const auto& p) {
  range(call, p.addr, sizeof p.value);
  call.event.value = p.value;
  on_stream(call, p.stream);
}

void stream_values(Call& call, const auto& p) {
  on_stream(call, p.stream);
  for (unsigned i = 0; i < p.count && p.paramArray; ++i) {
    if (i > 0) call.more.push_back(call.event);
    const CUstreamBatchMemOpParams& item = p.paramArray[i];
    const bool is_wide = item.operation == CU_STREAM_MEM_OP_WAIT_VALUE_64 ||
                         item.operation == CU_STREAM_MEM_OP_WRITE_VALUE_64;
    const bool has_value = is_wide || item.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32 ||
                           item.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32;
    const auto& write = item.writeValue;  // A wait has the same members.
    range(call, has_value ? write.address : 0, is_wide ? 8 : 4);
    call.event.value = !has_value ? 0 : is_wide ? write.value64 : write.value;
  }
}

void new_stream(Call& call, CUstream* stream, unsigned flags) {
  using trace::StreamType;
  call.event.stream = output(call, stream);
  call.event.value = number((flags & CU_STREAM_NON_BLOCKING) != 0 ? StreamType::non_blocking
                                                                  : StreamType::blocking);
}

void with_event(Call& call, const auto& p, bool external = false) {
  call.event.handle = number(p.hEvent);
  if (external) call.event.flags |= trace::flag::external;
  on_stream(call, p.hStream);
}

void with_value(Call& call, CUstream stream, auto handle, auto value) {
  call.event.handle = number(handle);
  call.event.value = number(value);
  on_stream(call, stream);
}

void derive(Call& call, std::uint64_t derived, CUgraph graph) {
  call.event.handle = derived;
  call.event.source = number(graph);
}

void add_operations(Table& table) {
  READ(cuLaunchKernel, kernel, launch(c, p.f, p, p.kernelParams, p.extra));
  READ(cuLaunchKernelEx, kernel, launch_with_attributes(c, p));
  READ(cuLaunchCooperativeKernel, kernel, launch(c, p.f, p, p.kernelParams, nullptr));
  READ(cuLaunchHostFunc, host_function, with_value(c, p.hStream, p.fn, p.userData));
  READ(cuStreamAddCallback, host_function, with_value(c, p.hStream, p.callback, p.userData));
  READ(cuGraphLaunch, graph_launch, with_value(c, p.hStream, p.hGraph, 0));

  READ(cuMemcpy, copy, copy(c, p, p.dst, p.src));
  READ(cuMemcpyAsync, copy, copy(c, p, p.dst, p.src));
  READ(cuMemcpyHtoD_v2, copy, copy(c, p, p.dstDevice, p.srcHost));
  READ(cuMemcpyHtoDAsync_v2, copy, copy(c, p, p.dstDevice, p.srcHost));
  READ(cuMemcpyDtoH_v2, copy, copy(c, p, p.dstHost, p.srcDevice));
  READ(cuMemcpyDtoHAsync_v2, copy, copy(c, p, p.dstHost, p.srcDevice));
  READ(cuMemcpyDtoD_v2, copy, copy(c, p, p.dstDevice, p.srcDevice));
  READ(cuMemcpyDtoDAsync_v2, copy, copy(c, p, p.dstDevice, p.srcDevice));
  READ(cuMemcpyPeer, copy, copy(c, p, p.dstDevice, p.srcDevice));
  READ(cuMemcpyPeerAsync, copy, copy(c, p, p.dstDevice, p.srcDevice));
  READ(cuMemcpy2D_v2, copy, pitched_copy(c, p));
  READ(cuMemcpy2DUnaligned_v2, copy, pitched_copy(c, p));
  READ(cuMemcpy2DAsync_v2, copy, pitched_copy(c, p));
  READ(cuMemcpy3D_v2, copy, pitched_copy(c, p));
  READ(cuMemcpy3DAsync_v2, copy, pitched_copy(c, p));
  READ(cuMemcpy3DPeer, copy, pitched_copy(c, p));
  READ(cuMemcpy3DPeerAsync, copy, pitched_copy(c, p));
#if CUDA_VERSION >= 12080
  READ(cuMemcpyBatchAsync, copy, batch_copy(c, p));
#endif
#if CUDA_VERSION >= 13000
  READ(cuMemcpyBatchAsync_v2, copy, batch_copy(c, p));
#endif

  READ(cuMemsetD8_v2, memset, fill(c, p, p.uc));
  READ(cuMemsetD16_v2, memset, fill(c, p, p.us));
  READ(cuMemsetD32_v2, memset, fill(c, p, p.ui));
  READ(cuMemsetD8Async, memset, fill(c, p, p.uc));
  READ(cuMemsetD16Async, memset, fill(c, p, p.us));
  READ(cuMemsetD32Async, memset, fill(c, p, p.ui));
  READ(cuMemsetD2D8_v2, memset, fill(c, p, p.uc));
  READ(cuMemsetD2D16_v2, memset, fill(c, p, p.us));
  READ(cuMemsetD2D32_v2, memset, fill(c, p, p.ui));
  READ(cuMemsetD2D8Async, memset, fill(c, p, p.uc));
  READ(cuMemsetD2D16Async, memset, fill(c, p, p.us));
  READ(cuMemsetD2D32Async, memset, fill(c, p, p.ui));

  READ(cuStreamWriteValue32, stream_memory, stream_value(c, p));
  READ(cuStreamWriteValue64, stream_memory, stream_value(c, p));
  READ(cuStreamWaitValue32, stream_memory, stream_value(c, p));
  READ(cuStreamWaitValue64, stream_memory, stream_value(c, p));
  READ(cuStreamWriteValue32_v2, stream_memory, stream_value(c, p));
  READ(cuStreamWriteValue64_v2, stream_memory, stream_value(c, p));
  READ(cuStreamWaitValue32_v2, stream_memory, stream_value(c, p));
  READ(cuStreamWaitValue64_v2, stream_memory, stream_value(c, p));
  READ(cuStreamBatchMemOp, stream_memory, stream_values(c, p));
  READ(cuStreamBatchMemOp_v2, stream_memory, stream_values(c, p));
}

void add_ordering(Table& table) {
  READ(cuStreamCreate, stream_create, new_stream(c, p.phStream, p.Flags));
  READ(cuStreamCreateWithPriority, stream_create, new_stream(c, p.phStream, p.flags));
  READ(cuEventCreate, event_create, e.handle = output(c, p.phEvent));
  READ(cuEventRecord, event_record, with_event(c, p));
  READ(cuEventRecordWithFlags, event_record, with_event(c, p, p.flags != 0));
  READ(cuStreamWaitEvent, event_wait, with_event(c, p, p.Flags != 0));
  READ(cuStreamSynchronize, synchronize, on_stream(c, p.hStream));
  READ(cuEventSynchronize, synchronize, e.handle = number(p.hEvent));
  READ(cuStreamQuery, query, on_stream(c, p.hStream));
  READ(cuEventQuery, query, e.handle = number(p.hEvent));
  READ(cuEventElapsedTime, other, e.handle = number(p.hStart), e.source = number(p.hEnd));
  table["cuEventElapsedTime_v2"] = table["cuEventElapsedTime"];
  for (const char* name :
       {"cuCtxRecordEvent", "cuCtxWaitEvent", "cuGreenCtxRecordEvent", "cuGreenCtxWaitEvent"}) {
    table[name] = [](const void*, Call& c) { c.event.kind = Kind::context_event; };
  }
  table["cuCtxSynchronize"] = [](const void*, Call& c) { c.event.kind = Kind::synchronize; };
  table["cuCtxSynchronize_v2"] = table["cuCtxSynchronize"];
}

void add_memory(Table& table) {
  READ(cuMemAlloc_v2, allocate, range(c, output(c, p.dptr), p.bytesize));
  READ(cuMemAllocPitch_v2, allocate, range(c, output(c, p.dptr), output(c, p.pPitch) * p.Height));
  READ(cuMemAllocManaged, allocate, range(c, output(c, p.dptr), p.bytesize, Memory::managed));
  READ(cuMemAllocHost_v2, allocate, range(c, output(c, p.pp), p.bytesize, Memory::pinned));
  READ(cuMemHostAlloc, allocate, range(c, output(c, p.pp), p.bytesize, Memory::pinned));
  READ(cuMemHostRegister_v2, allocate, range(c, p.p, p.bytesize, Memory::pinned));
  READ(cuMemAllocAsync, allocate, range(c, output(c, p.dptr), p.bytesize), on_stream_of(c, p));
  READ(cuMemAllocFromPoolAsync, allocate, range(c, output(c, p.dptr), p.bytesize),
       on_stream_of(c, p));
  READ(cuMemMap, allocate, range(c, p.ptr, p.size), e.flags |= trace::flag::mapped,
       e.handle = p.handle);
  READ(cuMemCreate, pages_create, e.handle = output(c, p.handle));
  READ(cuModuleUnload, module_unload, e.handle = number(p.hmod));
  READ(cuLibraryUnload, module_unload, e.handle = number(p.library));
  READ(cuMemFree_v2, free, range(c, p.dptr, 0));
  READ(cuMemFreeHost, free, range(c, p.p, 0, Memory::pinned));
  READ(cuMemHostUnregister, free, range(c, p.p, 0, Memory::pinned));
  READ(cuMemFreeAsync, free, range(c, p.dptr, 0), on_stream_of(c, p));
  READ(cuMemUnmap, free, range(c, p.ptr, p.size), e.flags |= trace::flag::mapped);
  READ(cuCtxEnablePeerAccess, peer_access, e.handle = number(p.peerContext));
}

void add_graphs(Table& table) {
  READ(cuStreamBeginCapture, capture_begin, on_stream(c, p.hStream));
  READ(cuStreamBeginCapture_v2, capture_begin, with_value(c, p.hStream, 0, p.mode));
  READ(cuStreamBeginCaptureToGraph, capture_begin, with_value(c, p.hStream, p.hGraph, p.mode));
  READ(cuStreamEndCapture, capture_end, with_value(c, p.hStream, output(c, p.phGraph), 0));
  READ(cuStreamIsCapturing, capture_query, on_stream(c, p.hStream));
  for (const char* name :
       {"cuStreamGetCaptureInfo", "cuStreamGetCaptureInfo_v2", "cuStreamGetCaptureInfo_v3"}) {
    table[name] = table["cuStreamIsCapturing"];  // The stream comes first in each.
  }
  READ(cuThreadExchangeStreamCaptureMode, capture_mode, e.value = output(c, p.mode));
  READ(cuGraphClone, graph_derive, derive(c, output(c, p.phGraphClone), p.originalGraph));
  READ(cuGraphInstantiate, graph_derive, derive(c, output(c, p.phGraphExec), p.hGraph));
  READ(cuGraphInstantiate_v2, graph_derive, derive(c, output(c, p.phGraphExec), p.hGraph));
  READ(cuGraphInstantiateWithFlags, graph_derive, derive(c, output(c, p.phGraphExec), p.hGraph));
  READ(cuGraphInstantiateWithParams, graph_derive, derive(c, output(c, p.phGraphExec), p.hGraph));
  READ(cuGraphExecUpdate, graph_derive, derive(c, number(p.hGraphExec), p.hGraph));
  READ(cuGraphExecUpdate_v2, graph_derive, derive(c, number(p.hGraphExec), p.hGraph));
  READ(cuGraphDestroy, graph_destroy, e.handle = number(p.hGraph));
  READ(cuGraphExecDestroy, graph_destroy, e.handle = number(p.hGraphExec));
}

}  // namespace

CallReader find_call_reader(std::string_view function) {
  static const Table* const table = [] {
    auto* filled = new Table;
    add_operations(*filled);
    add_ordering(*filled);
    add_memory(*filled);
    add_graphs(*filled);
    add_nodes(*filled);
    return filled;
  }();
  // The variants for per-thread default streams take the same parameters.
  if (function.ends_with("_ptsz") || function.ends_with("_ptds")) function.remove_suffix(5);
  const auto found = table->find(function);
  return found == table->end() ? nullptr : found->second;
}

bool issues_work(std::string_view function) {
  constexpr std::array prefixes{"cuLaunch",           "cuMemcpy",          "cuMemset",
                                "cuStreamWriteValue", "cuStreamWaitValue", "cuStreamBatch"};
  return std::ranges::any_of(prefixes, [&](const char* p) { return function.starts_with(p); });
}

bool is_irrelevant(std::string_view function) {
  constexpr std::array prefixes{
      "cuCtxGet",     "cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent",
      "cuDeviceGet",  "cuPointerGet",    "cuFuncGet",        "cuFuncSet",
      "cuKernelGet",  "cuKernelSet",     "cuOccupancy",      "cuTensorMap",
      "cuGetProcAdd", "cuGetError",      "cuGetExportTable", "cuDevicePrimaryCtxGetState"};
  return std::ranges::any_of(prefixes, [&](const char* p) { return function.starts_with(p); });
}

}  // namespace stepgraph::record
