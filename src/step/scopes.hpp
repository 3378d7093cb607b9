// The library's side of `Allow` and `forbid_sync`.
#pragma once

#include <vector>

#include "record/graph_reader.hpp"

namespace stepgraph::detail {

/// While it lives, each Allow of this thread notes in `waivers` which nodes of the capture on
/// `stream` it covers. So an Allow also holds where CUPTI is not watching, as in audits.
class WaiverLog {
 public:
  WaiverLog(cudaStream_t stream, std::vector<record::Waiver>& waivers);
  WaiverLog(const WaiverLog&) = delete;
  WaiverLog& operator=(const WaiverLog&) = delete;
  ~WaiverLog();

  /// 0 if the capture is broken.
  std::size_t nodes_so_far() const;
  void add(const record::Waiver& waiver) { waivers_.push_back(waiver); }

 private:
  cudaStream_t stream_;
  std::vector<record::Waiver>& waivers_;
};

/// Inside `forbid_sync`, throws HazardError if this thread has waited for the device since the
/// last call. Outside, it does nothing.
void check_forbidden_sync();

}  // namespace stepgraph::detail
