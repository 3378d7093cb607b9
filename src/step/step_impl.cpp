#include "step/step_impl.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "step/failure.hpp"
#include "step/mode.hpp"
#include "step/range.hpp"
#include "step/validate/scopes.hpp"
#include "step/wiring.hpp"
#include "tensor/internals.hpp"

namespace stepgraph::detail {
namespace {

StepOptions completed(StepOptions options) {
  if (options.warm_up < 0 || options.validation.audit_every < 0) {
    throw UsageError{"StepOptions::warm_up and Validation::audit_every cannot be negative"};
  }
  if (options.max_variants < 1) throw UsageError{"StepOptions::max_variants must be at least 1"};
  options.mode = effective_mode(options.mode, std::getenv("STEPGRAPH_MODE"));
  if (!options.on_warning) options.on_warning = print_warning;
  return options;
}

Tensor<std::int64_t> make_device_state(Exchange& exchange) {
  return Tensor<std::int64_t>{
      TensorInternals::make(exchange.allocate(sizeof(StepState), "step state"), DType::int64,
                            {sizeof(StepState) / sizeof(std::int64_t)})};
}

const Extent& extent_of(const Recording& recording) {
  if (recording.extent) return *recording.extent;
  Extent extent{.arena_bound_bytes = plan::peak_bytes(recording.footprint.layout.lifetimes)};
  for (const Segment& segment : recording.segments) {
    const Wiring wiring{segment.graph.get()};
    extent.nodes += wiring.nodes.size();
    extent.longest_chain += plan::longest_chain(wiring.parents).size();
  }
  return recording.extent.emplace(extent);
}

}  // namespace

Runner::Runner(const std::shared_ptr<Exchange>& exchange, Step::Body body,
               const StepOptions& options)
    : setup_{.exchange = exchange,
            .body = std::move(body),
            .options = completed(options),
            .name = exchange->waiter().intern(options.name),
            .state = {.seed = options.seed.value_or(exchange->number_step())},
            .device_state = make_device_state(*exchange),
            .ranks = RankAgreement{[this] { release(); }}} {}

Runner::~Runner() {
  variants_.clear();
  if (setup_.ranks.empty()) return;
  const std::lock_guard turn{device().turn()};
  setup_.ranks.clear();
}

void Runner::release() noexcept {
  variants_.clear();
  released_ = true;
}

void Runner::require_idle(const char* call) const {
  device().require_outside_break(call);
  if (running_) throw UsageError{fmt::format("a hook of '{}' cannot call its {}", name(), call)};
}

template <class Work>
void Runner::attempt(const char* call, const Work& work) {
  require_idle(call);
  if (released_) {
    throw UsageError{fmt::format(
        "'{}' used a Communicator that is gone; reset() it if its body has another now", name())};
  }
  if (broken_) {
    UsageError refusal{fmt::format("'{}' failed in the middle of an iteration", name())};
    refusal.set_progress(Progress::partial, ": restore a sound state, then call reset()");
    throw UsageError{refusal};
  }
  const std::int64_t iteration = state().iteration;
  const record::Mute mute;
  running_ = true;
  setup_.progress = Progress::none;
  try {
    if (cuda::is_capturing(device().stream())) {
      throw UsageError{"the Context's stream is being captured by other code"};
    }
    device().waiter().poll();
    setup_.exchange->make_room({});
    check_forbidden_sync();
    work();
    running_ = false;
  } catch (...) {
    running_ = false;
    broken_ = setup_.progress == Progress::partial;
    if (broken_) setup_.ranks.fail(current_message());
    rethrow_from_step(name(), iteration, setup_.progress);
  }
}

Variant& Runner::select(const Key& key) {
  const auto known = std::ranges::find(variants_, key, &Variant::key);
  if (known != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, known);
    return *known;
  }
  if (const int most = setup_.options.max_variants; std::ssize(variants_) == most) {
    variants_.back().wait();
    variants_.pop_back();
    if (++setup_.stats.evictions == 4 * std::int64_t{most}) {
      setup_.options.on_warning(
          fmt::format("'{}' keeps warming up, because it has more keys than its max_variants of "
                      "{}; raise that, or round shapes to fewer buckets",
                      name(), most));
    }
  }
  return variants_.emplace_front(setup_, key);
}

void Runner::run(const Key& key) {
  attempt("run()", [&] {
    const NvtxRange range{name().c_str()};
    select(key).run();
    after_iteration();
  });
}

void Runner::audit() {
  if (setup_.mode != Mode::replay || variants_.empty()) return;
  attempt("audit()", [this] {
    for (Variant& variant : variants_) variant.audit();
  });
}

void Runner::verify(double tolerance, const Key& key) {
  attempt("verify()", [&] {
    const NvtxRange range{"stepgraph verify"};
    select(key).verify(tolerance);
    after_iteration();
  });
}

Profile Runner::profile(const Key& key) {
  Profile result;
  attempt("profile()", [&] {
    const NvtxRange range{"stepgraph profile"};
    result = select(key).profile();
    after_iteration();
  });
  return result;
}

void Runner::after_iteration() {
  try {
    device().pool().snapshot_after(state().iteration);
  } catch (const Error& error) {
    setup_.options.on_warning(error.what());  // Training matters more than its snapshot.
  }
}

void Runner::reset() {
  require_idle("reset()");
  const record::Mute mute;
  for (const Variant& variant : variants_) variant.wait();
  variants_.clear();
  setup_.mode = setup_.options.mode;
  broken_ = released_ = false;
  device().pool().trim_arena();
}

const Recording& Runner::recording() const {
  const Recording* last = variants_.empty() ? nullptr : variants_.front().recording();
  if (last == nullptr) throw UsageError{fmt::format("'{}' has no graph yet", name())};
  return *last;
}

StepStats Runner::stats() const {
  StepStats result = setup_.stats;
  result.variants = variants_.size();
  if (variants_.empty() || variants_.front().recording() == nullptr) return result;
  const Extent& extent = extent_of(recording());
  result.segments = recording().segments.size();
  result.nodes = extent.nodes;
  result.longest_chain = extent.longest_chain;
  result.arena_bytes = recording().footprint.layout.placement.bytes;
  result.arena_bound_bytes = extent.arena_bound_bytes;
  return result;
}

}  // namespace stepgraph::detail
