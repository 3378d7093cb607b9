// The parts of audits and of verify() that need no GPU.
#include <algorithm>
#include <cmath>

#include "record/graph_reader.hpp"
#include "step/validate/audit.hpp"
#include "step/validate/call_watch.hpp"
#include "step/validate/framework.hpp"
#include "step/validate/saved_state.hpp"
#include "step/validate/stack_addresses.hpp"
#include "support/catch.hpp"

using namespace stepgraph;
using namespace stepgraph::detail;
using trace::Kind;

namespace {

trace::Event call(Kind kind, std::uint64_t stream, std::uint64_t handle = 0) {
  trace::Event event;
  event.kind = kind;
  event.stream = stream;
  event.handle = handle;
  return event;
}

plan::Graph chain_of_memsets(std::size_t count) {
  plan::Graph graph;
  for (std::size_t i = 0; i < count; ++i) {
    graph.add(call(Kind::memset, 0), std::vector<std::size_t>(i == 0 ? 0 : 1, i - 1), {});
  }
  return graph;
}

CapturedWork sorted(const std::vector<trace::Event>& events) {
  return sort_captured_work(events, [](std::uint64_t address) { return address == 77; });
}

}  // namespace

TEST_CASE("graphs are compared by their edges too") {
  const plan::Graph before = chain_of_memsets(3);
  plan::Graph after = before;
  CHECK(compare_graphs(before, after, {}).empty());
  (GENERATE(false, true) ? after.parents : after.scheduled)[2] = {0};
  CHECK(are_identical(before, before));
  CHECK_FALSE(are_identical(before, after));
  CHECK(compare_graphs(before, after, {}).at(0).rule == rules::Rule::changing_work);
  CHECK(compare_graphs(before, chain_of_memsets(4), {}).size() == 1);
  after.nodes[2].allowed = rules::bit(rules::Rule::changing_work);
  CHECK(compare_graphs(before, after, {}).empty());
}

TEST_CASE("under a framework, only NCCL's host functions may get another argument") {
  const bool is_collective = GENERATE(false, true);
  const auto captured = [&](std::uint64_t argument) {
    trace::Event host = call(Kind::host_function, 0, 5);
    host.value = argument;
    trace::Event launch = call(Kind::kernel, 0);
    auto kernel = std::make_shared<trace::Kernel>();
    kernel->name = is_collective ? "ncclDevKernel_AllReduce" : "scale";
    launch.kernel = std::move(kernel);
    plan::Graph graph;
    graph.add(host, {}, {});
    graph.add(launch, {0}, {});
    strip_addresses(graph, [](std::uint64_t) { return false; });
    return graph;
  };
  CHECK(are_identical(captured(1), captured(2)) == is_collective);
}

TEST_CASE("work on a forked stream is captured and other work has escaped") {
  std::vector events{call(Kind::step_begin, 10), call(Kind::event_record, 10, 7),
                     call(Kind::event_wait, 20, 7), call(Kind::memset, 20)};
  CHECK(sorted(events).captured.size() == 1);
  CHECK_FALSE(sorted(events).escaped);
  events.push_back(call(Kind::memset, 30));
  CHECK(sorted(events).escaped);
  events.back().thread = 2;
  CHECK_FALSE(sorted(events).escaped);
  CHECK_FALSE(sorted(events).escaped_on_helper);
  events.back().address = 77;
  CHECK(sorted(events).escaped_on_helper);
}

TEST_CASE("captures by other threads and by Breaks are not the step's") {
  std::vector events{call(Kind::step_begin, 10),  call(Kind::capture_begin, 20),
                     call(Kind::memset, 20),      call(Kind::allocate, 0),
                     call(Kind::capture_end, 20), call(Kind::memset, 10)};
  const int who = GENERATE(0, 1, 2);
  for (trace::Event& event : std::span{events}.subspan(1, 4)) {
    event.thread = who == 0 ? 2 : 0;
    event.flags = who == 1 ? trace::flag::muted : 0;
  }
  drop_other_captures(events);
  CHECK(events.size() == (who == 2 ? 6 : 3));
}

TEST_CASE("tensors differ by their bits unless a tolerance is given") {
  const auto differ = [](std::vector<float> a, std::vector<float> b, double tolerance) {
    return find_difference(DType::fp32, std::as_bytes(std::span{a}), std::as_bytes(std::span{b}),
                           tolerance);
  };
  CHECK_FALSE(differ({1, NAN}, {1, NAN}, 0));
  CHECK(differ({100, 1, 2}, {100, 1.5, 2.5}, 0).value_or(Difference{}).count == 2);
  CHECK_FALSE(differ({100, 1}, {100, 1.5}, 0.01));
  CHECK(differ({INFINITY, 1}, {INFINITY, 1.5}, 0.01).value_or(Difference{}).first == 1);
  CHECK(differ({1, NAN}, {1, 1}, 1e9));
}

TEST_CASE("arguments that point into the stack all count as one") {
  const float alpha[2] = {};
  const auto heap = std::make_unique<float>();
  const auto leveled = [](const float* pointer) {
    const auto word = reinterpret_cast<std::uintptr_t>(pointer);
    std::vector events{stepgraph::record::describe_call("_Z1kPKf", {word})};
    stepgraph::detail::level_stack_addresses(events);
    return events[0].arguments;
  };
  CHECK(leveled(&alpha[0]) == leveled(&alpha[1]));
  CHECK(leveled(heap.get()) != leveled(alpha));
  CHECK(leveled(heap.get()) != leveled(heap.get() + 1));
}
