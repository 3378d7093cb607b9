// What stepgraph.Step takes from the C++ core: phases, findings, watching, and reading a capture.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "census.hpp"
#include "copies.hpp"
#include "cuda/handles.hpp"
#include "entries.hpp"
#include "order/bindings.hpp"
#include "rules/report/report.hpp"
#include "step/mode.hpp"
#include "step/phase.hpp"
#include "step/validate/audit.hpp"
#include "step/validate/call_watch.hpp"
#include "step/validate/framework.hpp"
#include "step/validate/inspection.hpp"
#include "step/validate/stack_addresses.hpp"

namespace {

namespace nb = nanobind;
using namespace stepgraph;
using namespace stepgraph::detail;

/// File, line and function, innermost first.
using Frames = std::vector<std::tuple<std::string, std::uint32_t, std::string>>;
/// Rule, message, consequence, help and frames.
using Plain = std::tuple<std::string, std::string, std::string, std::string, Frames>;

trace::StackPtr to_stack(const Frames& frames) {
  std::vector<trace::FramePtr> made;
  for (const auto& [file, line, function] : frames) {
    made.push_back(std::make_shared<const trace::StackFrame>(
        trace::StackFrame{function, file, line, "", 0, true}));
  }
  return std::make_shared<const trace::Stack>(std::move(made));
}

std::vector<Plain> errors_of(const std::vector<rules::Finding>& findings) {
  std::vector<Plain> errors;
  for (const rules::Finding& finding : findings) {
    if (finding.level != rules::Level::error) continue;
    Frames frames;
    for (const trace::FramePtr& frame : finding.stack->frames()) {
      if (!frame->python) continue;
      frames.emplace_back(rules::printable(frame->file), frame->line,
                          rules::printable(frame->function));
    }
    errors.emplace_back(id(finding.rule), rules::printable(finding.message), finding.consequence,
                        finding.help, std::move(frames));
  }
  return errors;
}

std::string render(const std::vector<Plain>& errors) {
  std::vector<rules::Finding> findings;
  for (const auto& [name, message, consequence, help, frames] : errors) {
    const std::optional<rules::Rule> rule = rules::parse_rule(name);
    if (!rule) throw UsageError{"there is no rule '" + name + "'"};
    findings.push_back({.rule = *rule,
                        .message = message,
                        .consequence = consequence,
                        .help = help,
                        .stack = to_stack(frames)});
  }
  return rules::render_findings(findings);
}

/// A StepPhase with the options that it refers to.
struct Phases {
  Phases(int warm_up, std::int64_t audit_every) : step{options} {
    options.warm_up = warm_up;
    options.validation.audit_every = audit_every;
    // A Python body cannot be captured at every call, so anything short of replay is eager.
    if (effective_mode(Mode::replay, std::getenv("STEPGRAPH_MODE")) != Mode::replay) {
      options.mode = Mode::eager;
    }
    step.reset();
  }

  StepOptions options;
  StepPhase step;
};

/// The segments of one capture, without what may rightly differ in another.
class Capture {
 public:
  explicit Capture(const std::vector<std::uintptr_t>& graphs) {
    std::vector<record::SegmentToRead> segments;
    segments.reserve(graphs.size());
    for (const std::uintptr_t graph : graphs) {
      segments.push_back({reinterpret_cast<cudaGraph_t>(graph), std::nullopt});
    }
    graph_ = record::read_capture(segments, {}).model;
    sizes_.resize(graphs.size());
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      ++sizes_[graph_.notes[i].segment];
      std::ranges::move(inspect_copy(graph_.nodes[i]), std::back_inserter(findings_));
    }
    level_stack_addresses(graph_.nodes);
    addresses_ = strip_addresses(graph_, [](std::uint64_t word) {
      return record::memory_at(reinterpret_cast<const void*>(word)) != trace::Memory::pageable;
    });
  }

  std::vector<std::size_t> sizes() const { return sizes_; }
  std::size_t longest_chain() const { return plan::extent_of(graph_).longest_chain; }
  std::vector<Plain> hazards() const { return errors_of(findings_); }

  bool reaches(std::uint64_t address, std::uint64_t bytes) const {
    const auto first = std::ranges::lower_bound(addresses_, address);
    return first != addresses_.end() && *first - address < bytes;
  }

  /// The certain differences, and whether there is none of any kind.
  std::tuple<std::vector<Plain>, bool> compare(const Capture& later) const {
    if (are_identical(graph_, later.graph_)) return {std::vector<Plain>{}, true};
    const std::vector<rules::Finding> findings = compare_graphs(graph_, later.graph_, {});
    return {errors_of(findings), findings.empty()};
  }

 private:
  plan::Graph graph_;
  std::vector<std::size_t> sizes_;
  std::vector<std::uint64_t> addresses_;
  std::vector<rules::Finding> findings_;
};

/// The CUDA calls of a variant's warm-up iterations.
class CallLog {
 public:
  /// Returns why calls cannot be watched, if they cannot.
  std::optional<std::string> begin(std::uintptr_t stream) {
    record::Watch& watch = watch_.emplace();
    watch.begin_step("step", reinterpret_cast<cudaStream_t>(stream));
    return watch.attached() ? std::nullopt : std::optional{watch.attachment().detail};
  }

  void end(bool keeps) {
    if (!watch_) return;
    watch_->end_step();
    std::vector<trace::Event> events = watch_->take(is_own_launch);
    watch_.reset();
    if (!keeps) return;
    drop_other_captures(events);
    level_stack_addresses(events);
    std::ranges::move(events, std::back_inserter(events_));
  }

  void mute(bool is_muted) {
    mute_.reset();
    if (is_muted) mute_.emplace();
  }

  std::vector<Plain> hazards() const { return errors_of(judge_beside_framework(events_)); }

 private:
  std::optional<record::Watch> watch_;
  std::optional<record::Mute> mute_;
  std::vector<trace::Event> events_;
};

/// It is never destroyed, because PyTorch's allocator and cuBLAS keep streams' handles.
std::uintptr_t make_stream(bool follows_legacy_stream) {
  cudaStream_t stream = nullptr;
  const unsigned flags = follows_legacy_stream ? cudaStreamDefault : cudaStreamNonBlocking;
  cuda::check(cudaStreamCreateWithFlags(&stream, flags), "make a stream");
  return reinterpret_cast<std::uintptr_t>(stream);
}

void bind_phases(nb::module_& module) {
  using Standing = StepPhase::Standing;
  nb::enum_<Phase>(module, "Phase")
      .value("warm_up", Phase::warm_up)
      .value("first_capture", Phase::first_capture)
      .value("audit", Phase::audit)
      .value("replay", Phase::replay);
  nb::class_<Phases>(module, "StepPhase")
      .def(nb::init<int, std::int64_t>())
      .def("is_eager", [](const Phases& self) { return self.step.mode() == Mode::eager; })
      .def("is_ready", [](const Phases& self) { return self.step.standing() == Standing::ready; })
      .def("is_broken", [](const Phases& self) { return self.step.standing() == Standing::broken; })
      .def("begin", [](Phases& self) { self.step.begin(); })
      .def("reach_partial", [](Phases& self) { self.step.reach(Progress::partial); })
      .def("reach_complete", [](Phases& self) { self.step.reach(Progress::complete); })
      .def("end", [](Phases& self, bool failed) { self.step.end(failed); })
      .def("reset", [](Phases& self) { self.step.reset(); })
      .def("fall_back", [](Phases& self) {
        return self.step.after_hazard(OnHazard::fall_back_to_eager) == Reaction::fall_back;
      });
  nb::class_<VariantPhase>(module, "VariantPhase")
      .def("__init__",
           [](VariantPhase* self, const Phases& step) { new (self) VariantPhase{step.options}; })
      .def("next", [](const VariantPhase& self) { return self.next(Mode::replay); })
      .def("watches_warm_up", &VariantPhase::watches_warm_up)
      .def("last_verified", &VariantPhase::last_verified)
      .def("count_warm_up", &VariantPhase::count_warm_up)
      .def("count_replay", &VariantPhase::count_replay)
      .def("set_has_graph", &VariantPhase::set_has_graph)
      .def("pass_audit", &VariantPhase::pass_audit)
      .def("fail_audit", &VariantPhase::fail_audit);
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // Steps live in globals until the interpreter ends.
  bind_phases(module);
  python::bind_census(module);
  python::bind_entries(module);
  python::bind_order(module);
  module.def("copy_together", [](std::uintptr_t stream, const std::vector<python::Copy>& copies) {
    python::copy_together(reinterpret_cast<cudaStream_t>(stream), copies);
  });
  module.def("render", render);
  module.def("user_frames", [](const Frames& frames) { return to_stack(frames)->user_frames(); });
  module.def("make_stream", make_stream);
  nb::class_<Capture>(module, "Capture")
      .def(nb::init<const std::vector<std::uintptr_t>&>())
      .def("sizes", &Capture::sizes)
      .def("longest_chain", &Capture::longest_chain)
      .def("hazards", &Capture::hazards)
      .def("reaches", &Capture::reaches)
      .def("compare", &Capture::compare);
  // Other threads' calls wait for the watcher, and may hold the interpreter's lock meanwhile.
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<CallLog>(module, "CallLog")
      .def(nb::init<>())
      .def("begin", &CallLog::begin, unlocked)
      .def("end", &CallLog::end, unlocked)
      .def("mute", &CallLog::mute)
      .def("hazards", &CallLog::hazards);
}
