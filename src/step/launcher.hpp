#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "step/capture/recording.hpp"
#include "step/capture/uploads.hpp"
#include "step/step_setup.hpp"
#include "step/validate/call_watch.hpp"

namespace stepgraph::detail {

/// What can be done with one variant of a body: run it, capture it, and launch its capture. The
/// Variant decides which. Calls need the device's turn, and the device to be current.
class Launcher {
 public:
  Launcher(StepSetup& setup, const Key& key) : setup_{setup}, key_{key} {}

  StepSetup& setup() const { return setup_; }
  Device& device() const { return setup_.device(); }
  const Key& key() const { return key_; }
  /// Whether the body has been seen to have a Break.
  bool has_breaks() const { return has_breaks_; }

  /// Throws unless every Input and Value that the body has read before any Break is ready.
  void require_inputs() const;
  /// Throws if the graph's memory is paused, or has lost its contents.
  void require_memory(const Recording& recording);

  /// Runs the iteration, and returns where its temporaries were. `watch` may be null.
  ledger::Layout run_eagerly(CallWatch* watch);
  /// Runs nothing. Temporaries follow `plan`, which may be null.
  Recording capture(const ledger::Layout* plan, plan::Order order);
  /// If `counts` is given, it is called after the launch, and says whether that was an iteration.
  /// The recording must then have no Break. If `lap` is given, it gets the iteration's time.
  void launch(const Executable& executable, const Recording& recording,
              const std::function<bool()>& counts = {}, const std::shared_ptr<Lap>& lap = {});

  /// Sends what was set to the device, without an iteration.
  void deliver();
  /// Runs the body, which must have no Break, eagerly in one stream, on poisoned memory that is
  /// never reused. It does not count as an iteration, and publishes nothing.
  void rehearse();

  /// How many of the Context's iterations must end before this variant's have.
  std::uint64_t launched() const { return launched_; }

 private:
  Exchange& exchange() const { return *setup_.exchange; }
  std::shared_ptr<BodyRun> make_body(ledger::Reuse reuse, const ledger::Layout* plan,
                                     bool collects_declarations);
  Recording run_on_tickets(ledger::Reuse reuse, CallWatch* watch);
  Recording capture_body(const ledger::Layout* plan, bool collects_declarations);
  Segment& end_segment(BodyRun& body, Recording& recording);
  Flow interrupt(const Interruption& interruption);
  void enqueue_begin(std::uint64_t chunks);
  void begin_ticket();
  void end_ticket(Exchange::Outputs outputs);
  void commit(Exchange::Outputs outputs);
  void count_iteration(std::span<const Segment> segments);
  void require_memory(const std::vector<std::shared_ptr<Storage>>& used, std::size_t arena_bytes);

  StepSetup& setup_;
  Key key_;
  Exchange::Deliveries deliveries_;
  bool has_open_ticket_ = false;
  std::uint64_t launched_ = 0;
  std::uint64_t checked_epoch_ = 0;
  /// The size of the first kernel's grid, which stays fixed so that captures can be compared.
  std::optional<std::uint64_t> captured_chunks_;
  /// What the body has used before, so that a problem is found while nothing has run yet.
  std::vector<std::weak_ptr<Inbound>> known_inputs_;
  std::vector<std::weak_ptr<Storage>> last_used_;
  std::vector<std::weak_ptr<Outbound>> last_outputs_;
  std::vector<cudaEvent_t> last_events_;
  Uploads uploads_;
  bool uses_arena_ = false;
  bool exposes_ = false;
  bool has_launched_graph_ = false;
  bool has_breaks_ = false;
};

}  // namespace stepgraph::detail
