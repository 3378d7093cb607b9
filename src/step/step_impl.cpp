#include "step/step_impl.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "step/failure.hpp"
#include "step/mode.hpp"
#include "step/range.hpp"
#include "step/validate/scopes.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {

using namespace detail;

namespace {

using Standing = StepPhase::Standing;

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

}  // namespace

Step::Impl::Impl(const std::shared_ptr<Exchange>& exchange, Step::Body body,
                 const StepOptions& options)
    : setup_{.exchange = exchange,
             .body = std::move(body),
             .options = completed(options),
             .name = exchange->waiter().intern(options.name),
             .state = {.seed = options.seed.value_or(exchange->number_step())},
             .device_state = make_device_state(*exchange),
             .ranks = RankAgreement{[this] { release(); }}} {}

Step::Impl::~Impl() {
  variants_.clear();
  device().release_after_work(nullptr);  // Its iterations have ended, so their owners may go.
  if (setup_.ranks.empty()) return;
  const std::lock_guard turn{device().turn()};
  setup_.ranks.clear();
}

void Step::Impl::release() noexcept {
  variants_.clear();
  setup_.phase.release();
}

void Step::Impl::require_idle(const char* call) const {
  device().require_outside_break(call);
  if (setup_.phase.standing() == Standing::running)
    throw UsageError{fmt::format("a hook of '{}' cannot call its {}", name(), call)};
}

template <class Work>
void Step::Impl::attempt(const char* call, const Work& work) {
  require_idle(call);
  if (setup_.phase.standing() == Standing::released) {
    throw UsageError{fmt::format(
        "'{}' used a Communicator that is gone; reset() it if its body has another now", name())};
  }
  if (setup_.phase.standing() == Standing::broken) {
    UsageError refusal{fmt::format("'{}' failed in the middle of an iteration", name())};
    refusal.set_progress(Progress::partial, ": restore a sound state, then call reset()");
    throw UsageError{refusal};
  }
  const std::int64_t iteration = state().iteration;
  const record::Mute mute;
  setup_.phase.begin();
  try {
    if (cuda::is_capturing(device().stream())) {
      throw UsageError{"the Context's stream is being captured by other code"};
    }
    device().waiter().poll();
    setup_.exchange->make_room({});
    device().release_finished();
    check_forbidden_sync();
    work();
    setup_.phase.end(false);
  } catch (...) {
    setup_.phase.end(true);
    if (setup_.phase.standing() == Standing::broken) setup_.ranks.fail(current_message());
    rethrow_from_step(name(), iteration, setup_.phase.progress());
  }
}

Variant& Step::Impl::select(const Key& key) {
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

void Step::Impl::run(const Key& key) {
  attempt("run()", [&] {
    const NvtxRange range{name().c_str()};
    select(key).run();
    after_iteration();
  });
}

void Step::Impl::audit() {
  if (mode() != Mode::replay || variants_.empty()) return;
  attempt("audit()", [this] {
    for (Variant& variant : variants_) variant.audit();
  });
}

void Step::Impl::verify(double tolerance, const Key& key) {
  attempt("verify()", [&] {
    const NvtxRange range{"stepgraph verify"};
    select(key).verify(tolerance);
    after_iteration();
  });
}

Profile Step::Impl::profile(const Key& key) {
  Profile result;
  attempt("profile()", [&] {
    const NvtxRange range{"stepgraph profile"};
    result = select(key).profile();
    after_iteration();
  });
  return result;
}

void Step::Impl::after_iteration() {
  try {
    device().pool().snapshot_after(state().iteration);
  } catch (const Error& error) {
    setup_.options.on_warning(error.what());  // Training matters more than its snapshot.
  }
}

void Step::Impl::reset() {
  require_idle("reset()");
  const record::Mute mute;
  for (const Variant& variant : variants_) variant.wait();
  variants_.clear();
  setup_.phase.reset();
  device().pool().trim_arena();
}

const Recording& Step::Impl::recording() const {
  const Recording* last = variants_.empty() ? nullptr : variants_.front().recording();
  if (last == nullptr) throw UsageError{fmt::format("'{}' has no graph yet", name())};
  return *last;
}

StepStats Step::Impl::stats() const {
  StepStats result = setup_.stats;
  result.variants = variants_.size();
  if (variants_.empty() || variants_.front().recording() == nullptr) return result;
  if (!recording().extent) {
    recording().extent = plan::extent_of(recording().graph().model);
    recording().arena_bound_bytes = plan::peak_bytes(recording().footprint.layout.lifetimes);
  }
  const plan::Extent extent = recording().extent.value_or(plan::Extent{});
  result.segments = recording().segments.size();
  result.nodes = extent.nodes;
  result.longest_chain = extent.longest_chain;
  result.arena_bytes = recording().footprint.layout.placement.bytes;
  result.arena_bound_bytes = recording().arena_bound_bytes;
  variants_.front().describe_order(result);
  return result;
}

}  // namespace stepgraph
