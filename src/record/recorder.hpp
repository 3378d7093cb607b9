// Turns CUPTI's driver callbacks into trace events. The checker's injection library and the
// in-process Watch are both built on it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "record/calls.hpp"
#include "record/cupti.hpp"
#include "record/driver.hpp"
#include "record/host_buffers.hpp"
#include "record/watch.hpp"
#include "trace/range_map.hpp"
#include "trace/stack_sampler.hpp"

namespace stepgraph::record {

/// What Mute, Allow, InBody and Part have set for the calling thread.
struct ThreadScope {
  bool muted = false;
  bool in_body = false;
  std::uint32_t allowed = 0;
  std::uint32_t part = 0;
  std::uint32_t visit = 0;
};
ThreadScope& thread_scope();

/// An NVTX range with this name and a rule's id waives that rule.
constexpr std::string_view allow_range_prefix = "stepgraph:allow:";

/// The trace's number for a CUstream that the calling thread uses.
std::uint64_t stream_id(std::uint64_t handle, bool default_is_per_thread);

/// What only the checker's library can learn about a program, since it may alter the process.
class Observer {
 public:
  /// Called before a driver call with no lock held, so it may add events.
  virtual void before(std::string_view function) = 0;
  /// Adds flags to an operation of the calling thread. The recorder's lock is held.
  virtual void annotate(trace::Event& operation, bool is_in_graph) = 0;

 protected:
  ~Observer() = default;
};

/// Thread-safe. CUPTI may still call into a Recorder that was attached, so never destroy one.
class Recorder {
 public:
  /// Called with the recorder's lock held, one event at a time. It must not call CUDA.
  using Sink = std::function<void(const trace::Event&)>;

  /// Told of each asynchronous copy that succeeds, on the thread that made it, with no lock held.
  using CopySink = std::function<void(std::uint64_t source, std::uint64_t span)>;

  explicit Recorder(Sink sink, CopySink copy_sink = {})
      : sink_{std::move(sink)}, copy_sink_{std::move(copy_sink)} {}

  /// Subscribes. With an `observer` it sees the process from its start, and follows graphs' nodes.
  /// Without, memory may predate the subscription, so the driver is asked about arguments that
  /// could be pointers.
  Attachment attach(Observer* observer);
  /// Unsubscribes, ends CUPTI for the whole process, and forgets what was learned of CUDA's state.
  void detach();
  /// While it is not recording, it stays attached for the CopySink alone.
  void set_recording(bool recording);

  /// Records an event that is no driver call, as made by the calling thread.
  void add(trace::Event event, bool with_stack);
  /// Records the host's writes so far, so that a step which begins next is not blamed for them.
  void settle_host_writes();
  /// Records `found` as memory that exists.
  void add_memory(const Allocation& found);
  void add_copy_source(std::uint64_t address, std::uint64_t bytes);
  /// Records all known memory again, for a listener that has just joined.
  void repeat_memory();

 private:
  struct Function {
    const char* name = nullptr;
    CallReader reader = nullptr;
    bool per_thread_stream = false;
    bool is_async_copy = false;
    bool edits_node = false;
  };

  static void CUPTIAPI callback(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                const void* data);
  void forget();
  void tell_of_copies(const Function& function, const CUpti_CallbackData& data) const;
  void on_enter(const Function& function, const CUpti_CallbackData& data);
  void on_exit(const Function& function, const CUpti_CallbackData& data);
  Call read(const Function& function, const CUpti_CallbackData& data, std::uint32_t result) const;
  void record(Call& call, const Function& function, const CUpti_CallbackData& data);

  void select_node(const Function& function, const CUpti_CallbackData& data);

  // These expect the lock to be held.
  void describe_work(trace::Event& event, Call& call, const CUpti_CallbackData& data);
  void read_arguments(Call& call, const CUpti_CallbackData& data);
  void describe_copy(trace::Event& copy, CUcontext context);
  void watch_source(trace::Event& copy, bool is_in_graph);
  const Allocation* find_memory(std::uint64_t address, CUcontext context);
  void remember_memory(const Allocation& found);
  void track(const trace::Event& event);
  void report_host_writes(bool all = false, std::uint64_t also = 0);
  int device_of(CUcontext context);

  Sink sink_;
  CopySink copy_sink_;
  trace::StackSampler stacks_;
  std::vector<Function> functions_;  // By callback id. Filled once, before any callback.
  CUpti_SubscriberHandle subscriber_ = nullptr;
  int ends_ = 0;
  std::atomic<bool> attached_ = false;
  std::atomic<bool> recording_ = false;

  std::mutex mutex_;
  Observer* observer_ = nullptr;
  int open_captures_ = 0;
  DriverQueries driver_;
  HostBuffers host_buffers_;
  trace::RangeMap<Allocation> memory_;
  std::unordered_set<std::uint64_t> unknown_pages_;
  std::unordered_map<CUcontext, int> devices_;
  std::unordered_map<void*, trace::KernelPtr> kernels_;
};

}  // namespace stepgraph::record
