#include "rules/trace_checker.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <optional>
#include <set>

#include "rules/discovery/step_finder.hpp"
#include "rules/process_checker.hpp"
#include "rules/thresholds.hpp"

namespace stepgraph::rules {

using trace::Event;
using trace::Kind;

/// Which way of finding steps applies is known only at the end, so the ways run side by side.
class TraceChecker::Process {
 public:
  Process(const CheckOptions& options, int rank)
      : options_{options},
        rank_{rank},
        marked_{{options.skip_steps, options.max_steps, options.same_body, options.whole_step}} {
    if (options.step_range.empty() && !options.same_body) {
      finder_.emplace(
          ProcessChecker::Settings{options.skip_steps, options.max_steps, false, options.whole_step,
                                   options.whole_step || !options.step_function.empty()},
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
    const bool by_function = !options_.step_function.empty();
    if (event.kind == Kind::limit) limits_.insert(event.text);
    if (finder_) finder_->add(event);
    marked_.add(event);
    if (is_range && !by_function) add_range(event);
    if (by_function && event.text == options_.step_function) add_call(event);
    const bool captures_are_steps = !by_function && !options_.whole_step;
    if (finder_ && (marked_.counts().marked > 0 || (captures_are_steps && marked_.captures())))
      finder_.reset();
  }

  Findings finish(Report& report) {
    // A marked step that never ended, as in a crash, still beats a guess.
    if (!open_steps_.empty()) finder_.reset();
    if (finder_) finder_->finish();
    ProcessChecker& used = finder_ ? finder_->checker() : marked_;
    Findings findings = used.finish();
    const StepCounts counts = used.counts();
    if (!uses_cuda_ && counts.captures == 0) return findings;
    const bool has_graphs = counts.captures > 0 || counts.replays > 0;
    report.checked |= counts.checked > 0 || (has_graphs && !options_.whole_step);
    report.processes.push_back({rank_, describe_step(counts), counts.marked, counts.eager,
                                counts.checked, counts.captures, counts.replays,
                                not_judged(used, counts, findings), covered_share(used, counts)});
    for (std::string& problem : problems(used, counts)) report.add_problem(std::move(problem));
    return findings;
  }

 private:
  const char* range_glob() const {
    return options_.step_range.empty() ? "step" : options_.step_range.c_str();
  }

  void add_call(const Event& call) {
    if (call.kind != Kind::function_enter && call.kind != Kind::function_exit) return;
    Event mark;
    mark.kind = call.kind == Kind::function_enter ? Kind::step_begin : Kind::step_end;
    mark.thread = call.thread;
    marked_.add(mark);
  }

  bool judges_eager_work(const ProcessChecker& used) const {
    return options_.same_body || options_.whole_step || !used.captures();
  }

  std::optional<double> covered_share(const ProcessChecker& used, const StepCounts& counts) const {
    const auto all = static_cast<double>(counts.kernels_inside + counts.kernels_between);
    if (all == 0 || !judges_eager_work(used)) return std::nullopt;
    return static_cast<double>(counts.kernels_inside) / all;
  }

  /// The reasons why the check says nothing, even with no error.
  std::vector<std::string> problems(const ProcessChecker& used, const StepCounts& counts) const {
    std::vector<std::string> found;
    if (counts.oversized > 0) {
      found.push_back(
          fmt::format("a step's calls after its first {} were dropped", threshold::calls_in_step));
    }
    if (!used.unread().empty()) {
      found.push_back(fmt::format("a step makes calls that this release does not understand: {}",
                                  fmt::join(used.unread(), ", ")));
    }
    // Bounds that the user has given are meant. An optimizer's may leave out a long evaluation.
    const double share = covered_share(used, counts).value_or(1);
    const bool is_guessed = finder_ && options_.step_function.empty();
    if (is_guessed && share < threshold::least_covered_share &&
        (!finder_->optimizer_steps() || 2 * counts.outweighed > counts.checked)) {
      found.emplace_back(
          "most of the loop's kernels lie outside what was taken as the step; mark it with an NVTX "
          "range, or give --step-function");
    }
    return found;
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
      if (counts.replays > 0) return "each launch of a graph";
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
    if (finder_ && finder_->optimizer_steps()) return finder_->optimizer_steps()->description();
    if (!finder_ || !finder_->loop()) {
      return options_.same_body ? "each run" : fmt::format("the NVTX range `{}`", range_glob());
    }
    const Loop& loop = *finder_->loop();
    return fmt::format("a repeating pattern of {} operations, from {} to {}", loop.operations,
                       describe_place(loop.first_stack->lead()),
                       describe_place(loop.last_stack->lead()));
  }

  std::vector<NotJudged> not_judged(const ProcessChecker& used, const StepCounts& counts,
                                    const Findings& findings) const {
    std::vector<NotJudged> gaps;
    if (counts.checked == 0 && counts.captures == 0 && counts.replays == 0) {
      if (counts.eager == 0) return gaps;
      return {{{}, "every step was skipped as first use; run more steps or lower --skip-steps"}};
    }
    const std::vector comparing{Rule::frozen_value, Rule::changing_address, Rule::changing_work};
    if (!judges_eager_work(used)) {
      gaps.push_back(
          {comparing,
           "a replay runs no host code, so only warm-up steps could be compared; "
           "check an eager run as well, or give --whole-step for the work that stays eager"});
    } else if (counts.compared == 0) {
      gaps.push_back({comparing, "they need two steps after the skipped ones"});
    }
    if (counts.replays == 0 && !options_.same_body) {
      gaps.push_back(
          {{Rule::freed_memory, Rule::host_buffer, Rule::stale_input, Rule::teardown_order},
           "what happens between replays shows only in a program that replays"});
    }
    if (counts.on_legacy_stream > 0 && judges_eager_work(used)) {
      gaps.push_back({{Rule::legacy_stream},
                      "the whole step runs on the default stream, which hides code that is tied to "
                      "it; run the step on a stream of its own"});
    }
    if (counts.reshaped > 0 && judges_eager_work(used)) {
      gaps.push_back(
          {comparing,
           fmt::format(
               "outside the optimizer, in {} of the steps, whose shapes differ from the last",
               counts.reshaped)});
    }
    if (const std::size_t places = findings.unclear_places(); places > 0) {
      gaps.push_back({{Rule::frozen_value, Rule::changing_address},
                      fmt::format("at {} of the step's lines, bytes of a struct change that read "
                                  "neither as numbers nor as unused padding",
                                  places)});
    }
    if (used.lacks_blocks()) {
      gaps.push_back(
          {{Rule::changing_address, Rule::freed_memory, Rule::pool_aliasing, Rule::stale_input},
           "tensors' lives are seen only with PyTorch's native allocator"});
    }
    if (used.has_unknown_patches()) {
      gaps.push_back(
          {{Rule::freed_memory, Rule::frozen_value},
           "a graph was patched in a way that is not followed, so its findings are notes"});
    }
    for (const std::string& limit : limits_) gaps.push_back({{Rule::frozen_value}, limit});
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
  std::set<std::string> limits_;
};

TraceChecker::TraceChecker(CheckOptions options) : options_{std::move(options)} {}
TraceChecker::~TraceChecker() = default;
TraceChecker::TraceChecker(TraceChecker&&) noexcept = default;
TraceChecker& TraceChecker::operator=(TraceChecker&&) noexcept = default;

void TraceChecker::add(const Event& event) {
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
  event.kind == Kind::problem ? report_.add_problem(event.text) : process->add(event);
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
