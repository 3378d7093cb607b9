// The in-process watcher. gpu_suite.py runs each case in a process of its own.
#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <thread>

#include "record/cupti.hpp"
#include "record/watch.hpp"
#include "rules/trace_checker.hpp"
#include "support/catch.hpp"

using namespace stepgraph;
using record::Watch;
using rules::Rule;

__global__ void add_to(float* total, float amount) { *total += amount; }
__global__ void add_from(float* total, const float* amount) { *total += *amount; }

namespace {

struct Gpu {
  Gpu() {
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    REQUIRE(cudaMalloc(&values, 1024) == cudaSuccess);
    REQUIRE(cudaMemsetAsync(values, 0, 1024, stream) == cudaSuccess);
    REQUIRE(cudaMallocHost(&pinned, 1024) == cudaSuccess);
  }

  /// Three eager steps and a capture, each under a Watch of its own, as the library does it.
  std::vector<rules::Finding> judge(const std::function<void(int)>& body) const {
    rules::TraceChecker judge{{.skip_steps = 1, .same_body = true}};
    for (int step = 0; step < 4; ++step) {
      Watch watch;
      REQUIRE(watch.attachment().detail.empty());
      watch.begin_step("train", stream);
      if (step == 3) cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
      body(step);
      cudaGraph_t graph = nullptr;
      if (step == 3) cudaStreamEndCapture(stream, &graph);
      watch.end_step();
      for (const trace::Event& event : watch.take()) judge.add(event);
    }
    cudaGetLastError();
    const rules::Report report = judge.finish();
    REQUIRE(report.checked);
    return report.findings;
  }

  cudaStream_t stream = nullptr;
  float* values = nullptr;
  float* pinned = nullptr;
};

std::size_t launches(const std::vector<trace::Event>& events) {
  return std::ranges::count(events, trace::Kind::kernel, &trace::Event::kind);
}

}  // namespace

TEST_CASE("a watch finds every hazard of a step at its line") {
  const Gpu gpu;
  float pageable = 0;
  const std::uint32_t first_line = __LINE__ + 2;
  const auto findings = gpu.judge([&](int step) {
    add_to<<<1, 1, 0, gpu.stream>>>(gpu.values, 0.5F * step);
    add_from<<<1, 1, 0, gpu.stream>>>(gpu.values, gpu.values + 1 + step);
    cudaMemcpyAsync(gpu.values, &pageable, 4, cudaMemcpyDefault, gpu.stream);
    cudaStreamSynchronize(gpu.stream);
  });
  INFO(rules::render_findings(findings));
  std::map<std::uint32_t, Rule> by_line;
  for (const auto& finding : findings)
    by_line[finding.stack->lead()->line - first_line] = finding.rule;
  CHECK(by_line == std::map<std::uint32_t, Rule>{{0, Rule::frozen_value},
                                                 {1, Rule::changing_address},
                                                 {2, Rule::pageable_copy},
                                                 {3, Rule::host_sync}});
}

TEST_CASE("a watch knows pinned memory that is older than itself") {
  const Gpu gpu;
  const auto findings = gpu.judge([&](int) {
    cudaMemcpyAsync(gpu.values, gpu.pinned + 8, 4, cudaMemcpyDefault, gpu.stream);
    add_from<<<1, 1, 0, gpu.stream>>>(gpu.values, gpu.pinned);
  });
  CHECK(rules::render_findings(findings).empty());
}

TEST_CASE("muted calls and allowed rules give no finding") {
  const Gpu gpu;
  const auto findings = gpu.judge([&](int step) {
    {
      const record::Mute mute;
      if (step < 3) cudaStreamSynchronize(gpu.stream);
    }
    const record::Allow allow{Rule::frozen_value};
    add_to<<<1, 1, 0, gpu.stream>>>(gpu.values, step);
    add_to<<<1, 1>>>(gpu.values, 1);
  });
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].rule == Rule::legacy_stream);
}

TEST_CASE("CUPTI stays attached until the last watch ends") {
  const Gpu gpu;
  Watch outer;
  {
    Watch inner;
    add_to<<<1, 1, 0, gpu.stream>>>(gpu.values, 1);
    CHECK(launches(inner.take()) == 1);
  }
  add_to<<<1, 1, 0, gpu.stream>>>(gpu.values, 1);
  CHECK(launches(outer.take()) == 2);
}

TEST_CASE("a watch leaves another tool's CUPTI alone") {
  const Gpu gpu;
  {
    const Watch earlier;
  }
  static std::atomic<int> calls = 0;
  CUpti_SubscriberHandle tool = nullptr;
  const auto count = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) { ++calls; };
  REQUIRE(record::cupti().subscribe(&tool, count, nullptr) == CUPTI_SUCCESS);
  record::cupti().enable_callback(1, tool, CUPTI_CB_DOMAIN_DRIVER_API,
                                  CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize);
  CHECK(Watch{}.attachment().availability == record::Availability::held_by_another_tool);
  cudaStreamSynchronize(gpu.stream);
  CHECK(calls == 2);
  record::cupti().unsubscribe(tool);
}

TEST_CASE("a watch attaches 100 times while another thread replays") {
  const Gpu gpu;
  const Gpu other;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(other.stream, cudaStreamCaptureModeThreadLocal);
  for (int i = 0; i < 4; ++i) add_to<<<1, 1, 0, other.stream>>>(other.values, 1);
  REQUIRE(cudaStreamEndCapture(other.stream, &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&executable, graph) == cudaSuccess);

  int replays = 0;
  bool replayed_well = true;
  {
    const std::jthread replayer{[&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++replays) {
        replayed_well &= cudaGraphLaunch(executable, other.stream) == cudaSuccess &&
                         cudaStreamSynchronize(other.stream) == cudaSuccess;
      }
    }};
    for (int i = 0; i < 100; ++i) {
      Watch watch;
      REQUIRE(watch.attachment().detail.empty());
      add_to<<<1, 1, 0, gpu.stream>>>(gpu.values, 1);
      REQUIRE(launches(watch.take()) == 1);
    }
  }
  float total = 0;
  REQUIRE(cudaMemcpy(&total, other.values, sizeof total, cudaMemcpyDefault) == cudaSuccess);
  CHECK(replayed_well);
  CHECK(replays > 0);
  CHECK(total == 4.0F * replays);
}
