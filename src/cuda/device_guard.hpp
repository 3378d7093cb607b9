#pragma once

namespace stepgraph::cuda {

/// Makes a device's primary context current, unless it is, and says whether `leave_device` is owed.
/// This goes through the driver's context stack, because `cudaSetDevice` cannot restore "no
/// context", and would create one on device 0 for a thread that never asked for it.
bool enter_device(int device);
void leave_device() noexcept;

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : entered_{enter_device(device)} {}
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (entered_) leave_device();
  }

 private:
  bool entered_;
};

/// Lets this thread make calls that an open capture would forbid, such as freeing pinned memory.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() noexcept;
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;
  ~RelaxedCaptureMode();

 private:
  int previous_;
};

/// For destructors: runs `work` on `device`, even during a capture, and drops any error. At exit
/// the driver may be gone already, and then there is nothing left to clean up.
template <class Work>
void clean_up_on(int device, const Work& work) noexcept {
  try {
    const DeviceGuard guard{device};
    const RelaxedCaptureMode relaxed;
    work();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace stepgraph::cuda
