#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace stepgraph::record {

/// Fills `arguments`, which has its size already, from the `extra` list of a launch.
inline void copy_packed_arguments(void** extra, std::vector<std::uint8_t>& arguments) {
  const void* buffer = nullptr;
  const std::size_t* size = nullptr;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = static_cast<const std::size_t*>(extra[1]);
  }
  if (buffer && size) std::memcpy(arguments.data(), buffer, std::min(*size, arguments.size()));
}

}  // namespace stepgraph::record
