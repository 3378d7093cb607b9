// NVTX ranges. They cost a few nanoseconds when no tool listens.
#pragma once

#include <nvtx3/nvToolsExt.h>

namespace stepgraph::detail {

class NvtxRange {
 public:
  explicit NvtxRange(const char* name) { nvtxRangePushA(name); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange() { nvtxRangePop(); }
};

}  // namespace stepgraph::detail
