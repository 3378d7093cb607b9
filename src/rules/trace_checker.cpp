#include "rules/trace_checker.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <optional>
#include <set>

#include "rules/discovery/step_finder.hpp"
#include "rules/process_checker.hpp"

namespace stepgraph::rules {

using trace::Event;
using trace::Kind;

/// Which way of finding steps applies is known only at the end, so the ways run side by side.
class TraceChecker::Process {
 public:
  Process(const CheckOptions& options, int rank)
      : options_{options},
        rank_{rank},
        marked_{{options.skip_steps, options.max_steps, options.same_body}} {
    if (options.step_range.empty() && !options.same_body) {
      finder_.emplace(ProcessChecker::Settings{options.skip_steps, options.max_steps, false},
                      options.step_function);
    }
  }

  bool is_selected() const {
    return options_.ranks.empty() || std::ranges::count(options_.ranks, rank_) > 0;
  }
  int rank() const { return rank_; }
  const ProcessChecker& checker() const { return finder_ ? finder_->checker() : marked_; }

  void add(const Event& event) {
    uses_cuda_ |= event.is_operation();
    const bool is_range = event.kind == Kind::range_begin || event.kind == Kind::range_end;
    if (finder_ && !is_range) finder_->add(event);
    if (!options_.step_function.empty()) return;
    if (is_range) {
      add_range(event);
    } else {
      marked_.add(event);
    }
    if (finder_ && (marked_.counts().marked > 0 || marked_.captures())) finder_.reset();
  }

  Findings finish(Report& report) {
    // A marked step that never ended, as in a crash, still beats a guess.
    if (!open_steps_.empty()) finder_.reset();
    if (finder_) finder_->finish();
    ProcessChecker& used = finder_ ? finder_->checker() : marked_;
    Findings findings = used.finish();
    const StepCounts counts = used.counts();
    if (!uses_cuda_ && counts.captures == 0) return findings;
    report.checked |= counts.checked > 0 || counts.captures > 0;
    report.processes.push_back({rank_, describe_step(counts), counts.marked, counts.eager,
                                counts.checked, counts.captures, counts.replays,
                                not_judged(used, counts)});
    return findings;
  }

 private:
  const char* range_glob() const {
    return options_.step_range.empty() ? "step" : options_.step_range.c_str();
  }

  void add_range(const Event& range) {
    Event mark;
    if (range.kind == Kind::range_begin) {
      if (fnmatch(range_glob(), range.text.c_str(), 0) != 0) {
        if (other_ranges_.size() < 6) other_ranges_.insert(range.text);
        return;
      }
      open_steps_[range.handle] = range.thread;
      mark.kind = Kind::step_begin;
      mark.thread = range.thread;
      mark.text = range.text;
    } else {
      const auto open = open_steps_.extract(range.handle);
      if (!open) return;
      mark.kind = Kind::step_end;
      mark.thread = open.mapped();
    }
    marked_.add(mark);
  }

  std::string describe_step(const StepCounts& counts) const {
    const bool by_function = !options_.step_function.empty();
    if (counts.marked == 0) {
      if (counts.captures > 0) return "each capture";
      if (by_function) {
        return fmt::format("none: no CUDA work came from a function named `{}`",
                           options_.step_function);
      }
      const std::string others = fmt::format(" (there are: {})", fmt::join(other_ranges_, ", "));
      return fmt::format("none: no NVTX range `{}` with CUDA work{}, no capture{}", range_glob(),
                         other_ranges_.empty() ? "" : others,
                         finder_ ? ", and no pattern of launches that repeats 4 times" : "");
    }
    if (by_function) return fmt::format("each call of `{}`", options_.step_function);
    if (!finder_ || !finder_->loop()) {
      return options_.same_body ? "each run" : fmt::format("the NVTX range `{}`", range_glob());
    }
    const Loop& loop = *finder_->loop();
    return fmt::format("a repeating pattern of {} operations, from {} to {}", loop.operations,
                       describe_place(loop.first_stack->lead()),
                       describe_place(loop.last_stack->lead()));
  }

  std::vector<NotJudged> not_judged(const ProcessChecker& used, const StepCounts& counts) const {
    std::vector<NotJudged> gaps;
    if (counts.checked == 0 && counts.captures == 0) {
      if (counts.eager == 0) return gaps;
      return {{{}, "every step was skipped as first use; run more steps or lower --skip-steps"}};
    }
    const std::vector comparing{Rule::frozen_value, Rule::changing_address, Rule::changing_work};
    if (used.captures() && !options_.same_body) {
      gaps.push_back({comparing,
                      "a replay runs no host code, so only warm-up steps could be compared; "
                      "check an eager run as well"});
    } else if (counts.compared == 0) {
      gaps.push_back({comparing, "they need two steps after the skipped ones"});
    }
    if (counts.replays == 0 && !options_.same_body) {
      gaps.push_back({{Rule::freed_memory, Rule::host_buffer},
                      "what happens between replays shows only in a program that replays"});
    }
    if (counts.on_legacy_stream > 0 && !used.captures()) {
      gaps.push_back({{Rule::legacy_stream},
                      "the whole step runs on the default stream, which hides code that is tied to "
                      "it; run the step on a stream of its own"});
    }
    if (counts.oversized > 0) gaps.push_back({{}, "a step's calls after its first 500,000"});
    return gaps;
  }

  CheckOptions options_;
  int rank_;
  bool uses_cuda_ = false;
  ProcessChecker marked_;
  std::optional<StepFinder> finder_;
  std::map<std::uint64_t, std::uint32_t>
      open_steps_;  // A range's id, and the thread that began it.
  std::set<std::string> other_ranges_;
};

TraceChecker::TraceChecker(CheckOptions options) : options_{std::move(options)} {}
TraceChecker::~TraceChecker() = default;
TraceChecker::TraceChecker(TraceChecker&&) noexcept = default;
TraceChecker& TraceChecker::operator=(TraceChecker&&) noexcept = default;

void TraceChecker::add(const Event& event) {
  constexpr std::size_t most_problems = 16;
  if (event.kind == Kind::exit) {
    report_.failure = event.text;
    return;
  }
  auto& process = processes_[{trace_, event.process}];
  if (!process) {
    const int rank = event.kind == Kind::process ? static_cast<int>(event.value) : 0;
    process = std::make_unique<Process>(options_, rank);
  }
  if (!process->is_selected()) return;
  auto& problems = report_.problems;
  if (event.kind != Kind::problem) {
    process->add(event);
  } else if (problems.size() < most_problems && std::ranges::count(problems, event.text) == 0) {
    problems.push_back(event.text);
  }
}

bool TraceChecker::has_enough() const {
  bool any = false;
  for (const auto& [key, process] : processes_) {
    const StepCounts counts = process->checker().counts();
    if (counts.marked == 0 && counts.replays == 0) continue;
    if (!process->checker().has_enough()) return false;
    any = true;
  }
  return any;
}

Report TraceChecker::finish() {
  Findings merged;
  for (auto& [key, process] : processes_) {
    for (Finding& finding : process->finish(report_).list()) {
      finding.ranks = {process->rank()};
      merged.add(std::move(finding));
    }
  }
  std::ranges::sort(report_.processes, {}, &ProcessSummary::rank);
  report_.findings = merged.list();
  return std::move(report_);
}

}  // namespace stepgraph::rules
