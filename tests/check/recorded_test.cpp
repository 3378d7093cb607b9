// The rules on traces that gpu_suite.py recorded from programs/ on an H100. To record them again:
//
//   tests/check/gpu_suite.py build --record FOLDER    and pack FOLDER's files as traces.tar.xz
#include <algorithm>
#include <set>

#include "rules/trace_checker.hpp"
#include "support/catch.hpp"
#include "trace/file.hpp"

using namespace stepgraph;
using Errors = std::set<std::string>;

namespace {

rules::Report judge(const std::string& name, rules::CheckOptions options = {}) {
  rules::TraceChecker judge{std::move(options)};
  trace::read_file(STEPGRAPH_TRACES "/" + name + ".trace",
                   [&](const trace::Event& event) { judge.add(event); });
  return judge.finish();
}

/// The rules that have errors below `function`, or anywhere.
Errors errors(const rules::Report& report, const std::string& function = "") {
  Errors found;
  for (const rules::Finding& finding : report.findings) {
    const bool below = std::ranges::any_of(finding.stack->frames(), [&](const auto& frame) {
      return function.empty() || frame->function == function;
    });
    if (below && finding.level == rules::Level::error) found.emplace(id(finding.rule));
  }
  return found;
}

}  // namespace

TEST_CASE("each rule fires on its recorded case and is quiet on the twin") {
  using Row = std::tuple<std::string, std::string, std::string>;
  const auto [function, rule, modes] = GENERATE(values<Row>({
      {"host_sync", "host-sync", "eager graph"},
      {"allocation", "allocation", "eager graph"},
      {"legacy_stream", "legacy-stream", "eager graph"},
      {"unjoined_stream", "unjoined-stream", "eager graph"},
      {"outside_dependency", "outside-dependency", "eager graph"},
      {"pageable_copy", "pageable-copy", "eager graph"},
      {"host_buffer", "host-buffer", "graph"},
      {"host_buffer_freed", "host-buffer", "graph"},
      {"host_buffer_filled_in_step", "host-buffer", "eager"},
      {"frozen_value", "frozen-value", "eager graph"},
      {"frozen_grid", "frozen-value", "eager"},
      {"frozen_member", "frozen-value", "eager"},
      {"changing_address", "changing-address", "eager"},
      {"changing_work", "changing-work", "eager"},
      {"escaped_work", "escaped-work", "eager graph"},
      {"freed_memory", "freed-memory", "graph"},
      {"waived", "host-sync", "eager"},
  }));
  for (const std::string mode : {"eager", "graph"}) {
    if (modes.find(mode) == std::string::npos) continue;
    CAPTURE(function, mode);
    CHECK(errors(judge("cases.faulty." + mode, {"step *"}), function) == Errors{rule});
    const rules::Report twin = judge("cases.clean." + mode, {"step *"});
    CHECK(errors(twin, function).empty());
    CHECK(twin.exit_code() == 0);
  }
}

// Its stack is another thread's, and so does not lead to its case.
TEST_CASE("other-thread fires on its recorded case and is quiet on the twin") {
  CHECK(errors(judge("cases.faulty.graph", {"step *"})).contains("other-thread"));
  CHECK(errors(judge("cases.clean.graph", {"step *"})).empty());
}

TEST_CASE("recorded Python programs are judged rightly, at the user's own frame") {
  using Row = std::tuple<std::string, std::string, Errors>;
  const auto [script, mode, expected] = GENERATE(values<Row>({
      {"torch_compiled", "eager", {"changing-address", "host-sync"}},
      {"triton_kernels", "eager", {"frozen-value"}},
      {"triton_kernels", "graph", {"frozen-value"}},
      {"cupy_descent", "eager", {"frozen-value", "host-sync", "pageable-copy"}},
      {"jax_descent", "eager", {"host-sync"}},
      {"nccl_ranks", "eager", {"host-sync"}},
      {"torch_steps", "eager", {"changing-address", "frozen-value", "host-sync"}},
      {"torch_steps", "graph", {"freed-memory"}},
  }));
  CAPTURE(script, mode);
  const rules::Report faulty = judge(script + ".faulty." + mode, {"step*"});
  CHECK(errors(faulty) == expected);
  for (const rules::Finding& finding : faulty.findings) {
    CHECK(trace::base_name(finding.stack->lead()->file) == script + ".py");
  }
  CHECK(judge(script + ".clean." + mode, {"step*"}).exit_code() == 0);
}

TEST_CASE("every changing scalar in PyTorch's structs is found, and no garbage") {
  const rules::Report report = judge("torch_steps.faulty.eager", {"step *"});
  const auto is_scalar = [](const rules::Finding& finding) {
    return finding.level == rules::Level::error && finding.stack->lead()->function == "scalars";
  };
  CHECK(std::ranges::count_if(report.findings, is_scalar) == 11);
  CHECK(errors(report, "model").empty());
}

TEST_CASE("work that a capturing program keeps eager is no error") {
  CHECK(judge("torch_compiled.clean.graph").exit_code() == 0);
  CHECK(judge("nccl_ranks.clean.graph").exit_code() == 0);
}

TEST_CASE("an unmarked script's step is the optimizer's, not evaluation's or logging's") {
  const rules::Report report = judge("torch_unmarked.faulty.eager");
  CHECK(report.processes.at(0).steps == 60);
  CHECK(errors(report) == Errors{"frozen-value"});
  CHECK(errors(report, "evaluate").empty());
}

TEST_CASE("a function's calls can be the steps") {
  const rules::Report python = judge("torch_unmarked.faulty.eager", {"", "train_step"});
  CHECK(python.processes.at(0).steps == 60);
  CHECK(errors(python) == Errors{"frozen-value"});
  const rules::Report native = judge("unmarked.faulty.eager", {"", "named_step"});
  CHECK(native.processes.at(0).steps == 6);
  CHECK(errors(native) == Errors{"frozen-value"});
  CHECK(judge("unmarked.clean.eager").exit_code() == 0);
}

TEST_CASE("a run in which no step was judged never passes") {
  CHECK(judge("unmarked.clean.eager", {"iteration"}).exit_code() == 2);
  CHECK(judge("unmarked.clean.eager", {"", "absent"}).exit_code() == 2);
  CHECK(judge("triton_kernels.clean.eager", {.skip_steps = 8}).exit_code() == 2);
  CHECK(rules::TraceChecker{{}}.finish().exit_code() == 2);
}

TEST_CASE("ranks are merged, and can be selected") {
  const rules::Report all = judge("nccl_ranks.faulty.eager");
  CHECK(all.processes.size() == 2);
  CHECK(all.findings.at(0).ranks == std::vector{1});
  CHECK(judge("nccl_ranks.faulty.eager", {.ranks = {0}}).exit_code() == 0);
}

TEST_CASE("steps after the limit are ignored") {
  const rules::Report report = judge("triton_kernels.faulty.eager", {.max_steps = 3});
  CHECK(report.processes.at(0).steps == 3);
  CHECK(report.findings.empty());
}
