#include <fmt/format.h>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;

bool differ(int a, int b) { return a >= 0 && b >= 0 && a != b; }

void report(const Call& call, Level level, std::string message, Findings& findings) {
  findings.add(call, {Rule::wrong_device, level, std::move(message),
                      "the call fails, or the kernel faults when it touches the memory",
                      "create and use each stream, event and buffer with the same device current"});
}

}  // namespace

void check_wrong_device(const TracedStep& step, const CudaState& cuda_state, Findings& findings) {
  for (const Call& call : step.calls) {
    if (!call.own_thread) continue;
    if (call.kind == Kind::event_record && differ(call.event_device, call.stream_device)) {
      report(call, Level::error,
             fmt::format("an event of device {} is recorded on a stream of device {}",
                         call.event_device, call.stream_device),
             findings);
    }
    if (call.kind != Kind::kernel) continue;  // Copies may cross devices.
    // A kernel that is not tied to a context runs wherever its stream is.
    const int device = call.stream_device >= 0 ? call.stream_device : call.device;
    if (differ(call.device, call.stream_device)) {
      report(call, error_if(call.result != 0),
             fmt::format("{} is launched on a stream of device {} while device {} is current",
                         describe(call), call.stream_device, call.device),
             findings);
    }
    for (const Pointer& pointer : call.pointers) {
      const Region& region = pointer.allocation;
      if (region.memory != trace::Memory::device || !differ(region.device, device) ||
          cuda_state.has_peer_access(device, region.device)) {
        continue;
      }
      // Access to mapped memory is granted by calls that the trace does not hold.
      report(call, error_if(!region.mapped && !may_be_stale(call, pointer)),
             fmt::format("{} runs on device {} with a pointer into device {}'s memory",
                         describe(call), device, region.device),
             findings);
    }
  }
}

}  // namespace stepgraph::rules
