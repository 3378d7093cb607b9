// What the readers of the driver's calls share.
#pragma once

#include <cupti.h>

#include <type_traits>
#include <unordered_map>

#include "record/calls.hpp"

namespace stepgraph::record::readers {

using trace::Event;
using trace::Kind;
using trace::Memory;
using Table = std::unordered_map<std::string_view, CallReader>;

template <class T>
std::uint64_t number(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<std::uintptr_t>(value);
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

/// An output parameter, which a failed call leaves undefined.
template <class T>
std::uint64_t output(const Call& call, T* value) {
  return call.event.result == 0 && value ? number(*value) : 0;
}

inline void on_stream(Call& call, CUstream stream) {
  call.event.stream = number(stream);
  call.names_stream = true;
}

void launch(Call& call, CUfunction kernel, const auto& shape, void** arguments, void** packed) {
  call.event.grid = {shape.gridDimX, shape.gridDimY, shape.gridDimZ};
  call.event.block = {shape.blockDimX, shape.blockDimY, shape.blockDimZ};
  call.event.bytes = shape.sharedMemBytes;
  call.kernel = kernel;
  call.arguments = arguments;
  call.packed_arguments = packed;
  if constexpr (requires { shape.hStream; }) on_stream(call, shape.hStream);
}

void range(Call& call, auto address, std::size_t bytes, Memory memory = Memory::device) {
  call.event.address = number(address);
  call.event.bytes = bytes;
  call.event.memory = memory;
}

inline void extent(Call& call, std::size_t width, std::size_t height, std::size_t depth) {
  call.event.grid = {static_cast<std::uint32_t>(width), static_cast<std::uint32_t>(height),
                     static_cast<std::uint32_t>(depth)};
  call.event.bytes = width * height * depth;
}

void pitched_ends(Call& call, const auto& c) {
  const auto start = [](CUmemorytype type, const void* host, CUdeviceptr device, std::size_t skip) {
    if (type == CU_MEMORYTYPE_ARRAY) return std::uint64_t{0};
    return (type == CU_MEMORYTYPE_HOST ? number(host) : number(device)) + skip;
  };
  call.event.address =
      start(c.dstMemoryType, c.dstHost, c.dstDevice, c.dstY * c.dstPitch + c.dstXInBytes);
  call.event.source =
      start(c.srcMemoryType, c.srcHost, c.srcDevice, c.srcY * c.srcPitch + c.srcXInBytes);
  if constexpr (requires { c.Depth; }) {
    extent(call, c.WidthInBytes, c.Height, c.Depth);
    if (call.event.source != 0) call.event.source += c.srcZ * c.srcHeight * c.srcPitch;
    call.source_span = (c.Depth - 1) * c.srcHeight * c.srcPitch;
  } else {
    extent(call, c.WidthInBytes, c.Height, 1);
  }
  if (call.event.bytes > 0) call.source_span += (c.Height - 1) * c.srcPitch + c.WidthInBytes;
}

// In the statements, `p` is the function's parameters, `c` the call and `e` its event.
#define READ(function, event_kind, ...)                                                  \
  table[#function] = [](const void* parameters, Call& c) {                               \
    [[maybe_unused]] const auto& p = *static_cast<const function##_params*>(parameters); \
    [[maybe_unused]] Event& e = c.event;                                                 \
    e.kind = Kind::event_kind;                                                           \
    __VA_ARGS__;                                                                         \
  }

/// The calls that build and edit graphs.
void add_nodes(Table& table);

}  // namespace stepgraph::record::readers
