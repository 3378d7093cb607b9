#include "step/pass.hpp"

#include <utility>

#include "cuda/graph.hpp"
#include "step/validate/scopes.hpp"
#include "trace/hash.hpp"

namespace stepgraph::detail {
namespace {

thread_local Pass* current_pass = nullptr;

/// No std::exception, so that a body's usual handlers let it pass.
struct SkipRest {};

}  // namespace

Pass::Pass(StepSetup& setup, const Key& key, Body& body, record::Annotations& annotations)
    : setup_{setup},
      key_{key},
      body_{body},
      annotations_{annotations},
      frame_{*this, setup.device_state},
      scope_{.random = {reinterpret_cast<const StepState*>(setup.device_state.data())}},
      outer_{std::exchange(current_pass, this)} {}

Pass::~Pass() { current_pass = outer_; }

Pass* Pass::current() { return Body::current() != nullptr ? current_pass : nullptr; }

Flow Pass::run(OnBreak on_break) {
  on_break_ = std::move(on_break);
  note_waivers();
  try {
    const record::InBody in_body;
    setup_.body(frame_);
  } catch (const SkipRest&) {
    return Flow::skip_rest;
  }
  if (skipped_) throw UsageError{"a Break skipped the rest, but the body caught that and went on"};
  require_whole_arms();
  // A bad `<<<>>>` leaves a capture intact, and its kernel would be missing without a word.
  cuda::check_last_error("run all of the body's CUDA calls");
  return Flow::proceed;
}

void Pass::require_whole_arms() const {
  if (unfinished_arms_ == 0) return;
  throw UsageError{"the capture of a branch's arm failed, but the body caught that and went on"};
}

Random Pass::random() {
  if (scope_.repeats) {
    throw UsageError{
        "Frame::random inside run_while would give every pass the same numbers; call it before the "
        "loop, and have the kernel split it by a count of passes"};
  }
  return scope_.random.split(scope_.sequences++);
}

Pass::Scope Pass::next_scope(bool repeats) {
  const std::uint64_t index = ++scope_.parts;
  return {.id = trace::hash_mix(scope_.id, index),
          .random = scope_.random.split(~index),
          .repeats = repeats || scope_.repeats};
}

void Pass::run_break(Interruption interruption) {
  if (body_.is_in_arm()) throw UsageError{"a Break cannot be inside a branch"};
  require_whole_arms();
  const record::Mute mute;
  cuda::check_last_error("run all of the body's CUDA calls");
  skipped_ = skipped_ || on_break_(std::move(interruption)) == Flow::skip_rest;
  if (skipped_) throw SkipRest{};  // NOLINT(bugprone-std-exception-baseclass)
  scope_ = next_scope(false);
  segment_.emplace(part_of(scope_));
  note_waivers();
}

void Pass::run_opaque(trace::Event meaning, const std::function<void()>& work) {
  const record::Mute mute;
  if (Declarations* declared = Body::declarations()) declared->withdraw();
  const record::Position before = position();
  work();
  const std::size_t after = position().nodes;
  if (after <= before.nodes) return;
  annotations_.graphs[before.graph].stand_ins[before.nodes] = {{before.nodes, after},
                                                               std::move(meaning)};
}

void Pass::note_waivers() {
  const auto [graph, nodes] = position();
  if (graph != nullptr) annotations_.graphs[graph].waived[nodes] = waived_rules();
}

void Pass::note_section(const std::string& name) {
  if (!setup_.is_profiling) return;  // A position is too dear to ask for in every capture.
  const auto [graph, nodes] = position();
  if (graph != nullptr) annotations_.graphs[graph].sections[nodes] = name;
}

record::Position Pass::position() const {
  if (!body_.is_captured()) return {};
  const record::Mute mute;
  cudaGraph_t graph = cuda::capture_state(body_.stream()).graph;
  return {graph, graph != nullptr ? cuda::node_count(graph) : 0};
}

}  // namespace stepgraph::detail
