// The rules about graphs as they are launched, on traces that are built here.
#include <bit>

#include "builder.hpp"
#include "support/catch.hpp"

using namespace stepgraph;

namespace {

constexpr std::uint64_t rows = 2 * buffer;
constexpr std::uint64_t side_stream = 0x2000;
constexpr const char* add_row = "_Z1kPfPKf";

Event node(Kind kind, Event work, std::uint64_t graph, std::uint64_t handle) {
  work.work = std::exchange(work.kind, kind);
  work.graph = graph;
  work.node = handle;
  return work;
}

Event derive(std::uint64_t executable, std::uint64_t graph, std::uint32_t result = 0) {
  Event made = about(Kind::graph_derive, executable, 20);
  made.source = graph;
  made.result = result;
  return made;
}

Event replay(std::uint64_t graph) { return about(Kind::graph_launch, graph, 30); }

Event on_side(Event call) {
  call.stream = side_stream;
  return call;
}

Event upload(std::uint64_t to, std::uint32_t line) {
  Event copy = at_address(Kind::copy, to, 512, line);
  copy.source_memory = trace::Memory::pinned;
  return copy;
}

/// One of PyTorch's kernels, which writes its first operand.
Event elementwise(const std::vector<std::uint64_t>& operands, std::uint32_t line) {
  Event call = launch("_ZN2at6native29vectorized_elementwise_kernelE1S", operands, line, true);
  call.flags = trace::flag::tidy;
  return call;
}

std::vector<Event> non_blocking_streams() {
  Event made = event(Kind::stream_create);
  made.value = static_cast<std::uint64_t>(trace::StreamType::non_blocking);
  return {made, on_side(made)};
}

}  // namespace

TEST_CASE("a node's memory is followed through children, edits and patches") {
  const Event reads = launch(add_row, {buffer, rows}, 7);
  const Event other = launch(add_row, {buffer, buffer}, 8);
  const auto verdict = [](const std::vector<Event>& making) {
    Run run;
    run.add({allocation(rows)});
    run.add(making);
    run.add({at_address(Kind::free, rows), replay(2)});
    return run.verdict();
  };
  const Event added = node(Kind::node_add, reads, 1, 5);
  const Event selected = node(Kind::node_select, reads, 0, 5);
  CHECK(verdict({added, derive(2, 1)}) == "error freed-memory:7");
  CHECK(verdict({added, node(Kind::node_add, replay(1), 3, 6), about(Kind::graph_destroy, 1),
                 derive(2, 3)}) == "error freed-memory:7");
  CHECK(verdict({added, selected, node(Kind::node_change, other, 0, 5), derive(2, 1)}).empty());
  CHECK(verdict({added, derive(2, 1), selected, node(Kind::node_change, other, 0, 5)}) ==
        "error freed-memory:7");
  CHECK(verdict({added, derive(2, 1), selected, node(Kind::node_change, other, 2, 5)}).empty());
  CHECK(verdict({added, derive(2, 1), selected, node(Kind::node_change, {}, 2, 5)}).empty());

  const Event destroyed = node(Kind::node_change, {}, 0, 5);
  CHECK(verdict({added, selected, destroyed, added, selected, destroyed, derive(2, 1)}).empty());
  CHECK(verdict({added, selected, destroyed, added, derive(2, 1)}) == "error freed-memory:7");
  const Event child = node(Kind::node_add, replay(1), 3, 6);
  const Event child_destroyed = node(Kind::node_change, {}, 0, 6);
  CHECK(verdict({added, child, child_destroyed, derive(2, 3)}).empty());
  CHECK(verdict({added, child, derive(2, 3), child_destroyed}) == "error freed-memory:7");
  CHECK(verdict({added, child, about(Kind::graph_destroy, 1), node(Kind::node_add, reads, 3, 5),
                 selected, destroyed, child_destroyed, derive(2, 3)})
            .empty());

  Event body = node(Kind::node_add, replay(1), 3, 6);
  body.flags = trace::flag::external;
  CHECK(verdict({body, added, derive(2, 3)}) == "error freed-memory:7");

  const Event begin = event(Kind::capture_begin);
  const Event end = about(Kind::capture_end, 1);
  CHECK(verdict({begin, added, end, derive(2, 1)}) == "error freed-memory:7");
  CHECK(verdict({begin, other, reads, end, derive(2, 1), selected,
                 node(Kind::node_change, other, 2, 5)})
            .empty());
  CHECK(verdict({begin, other, reads, end, derive(2, 1), node(Kind::node_select, other, 0, 4),
                 node(Kind::node_change, other, 2, 4)}) == "error freed-memory:7");
}

TEST_CASE("a graph that is built and launched is a step, with the wait after it outside") {
  Run run;
  run.add({node(Kind::node_add, launch(add_row, {buffer, buffer}), 1, 5), derive(2, 1)});
  for (int i = 0; i < 8; ++i) run.add({replay(2), event(Kind::synchronize)});
  CHECK(run.judge.finish().exit_code() == 0);
}

TEST_CASE("a failed update is an error if the old graph is launched") {
  const bool instantiates = GENERATE(false, true);
  Run run;
  run.capture(1, {launch("k", {})});
  run.add({derive(2, 1), derive(2, 1, 910)});
  if (instantiates) run.add({about(Kind::graph_destroy, 2), derive(2, 1)});
  run.add({replay(2)});
  CHECK(run.verdict() == (instantiates ? "" : "error changing-work:20"));
}

TEST_CASE("calls that CUDA refuses are errors, also where the capture goes on") {
  const auto refused = [](Event call, const char* function) {
    call.text = function;
    call.result = 900;
    Run run;
    run.capture(1, {launch("k", {}), call});
    return run.verdict();
  };
  CHECK(refused(event(Kind::copy, 4), "cuMemcpyBatchAsync") == "error escaped-work:4");
  CHECK(refused(event(Kind::graph_destroy, 4), "cuGraphExecDestroy") == "error teardown-order:4");
  CHECK(refused(event(Kind::context_event, 4), "cuCtxWaitEvent") == "error outside-dependency:4");

  Event owned = allocation(rows);
  owned.stream = step_stream;
  Event refusal = about(Kind::graph_refusal, 1, 5);
  refusal.result = 1;
  Event wait = about(Kind::synchronize, 9, 6);
  wait.result = 907;
  Run run;
  run.capture(1, {owned, about(Kind::event_record, 9)});
  run.add({replay(1), replay(1), refusal, wait});
  CHECK(run.verdict() == "error allocation:5, error outside-dependency:6");
}

TEST_CASE("a value is frozen once a graph that it is stale in is launched") {
  const auto with_rate = [](double rate) {
    return launch("_Z1kPfd", {buffer, std::bit_cast<std::uint64_t>(rate)}, 7);
  };
  Run run;
  run.add({with_rate(0.4), with_rate(0.3)});
  run.capture(1, {with_rate(0.2)});
  run.add({replay(1)});
  SECTION("again") {
    run.add({replay(1)});
    CHECK(run.verdict() == "error frozen-value:7");
  }
  SECTION("not when every step is captured") {
    run.capture(2, {with_rate(0.1)});
    run.add({derive(1, 2), replay(1)});
    CHECK(run.verdict().empty());
  }
  SECTION("not when its node is patched") {
    run.add({node(Kind::node_select, with_rate(0.2), 0, 5),
             node(Kind::node_change, with_rate(0.1), 1, 5), replay(1)});
    CHECK(run.verdict().empty());
  }
  SECTION("not certainly, with a graph for each value") {
    run.capture(2, {with_rate(0.3)});
    run.add({replay(1), replay(2), replay(2)});
    CHECK(run.verdict() == "note frozen-value:7");
  }
}

TEST_CASE("work that a library does less often under capture is not paired with its warm-up") {
  const auto fill = [](std::uint64_t size) { return launch("_Z4fillPfl", {buffer, size}, 7); };
  const auto update = [](std::uint64_t count) { return launch("_Z1kPfl", {buffer, count}, 8); };
  Run run;
  for (std::uint64_t i = 0; i < 3; ++i) run.add({launch("k", {}), fill(1), fill(2), update(i)});
  run.capture(1, {launch("k", {}), fill(3), update(3)});
  run.add({replay(1), replay(1)});
  CHECK(run.verdict() == "error frozen-value:8");
}

TEST_CASE("an optimizer's setting that changes after the capture is named") {
  Event begin = about(Kind::optimizer_begin, 3, 7);
  begin.text = "AdamW 0.lr=0.1 0.betas=0.9,0.99 0.eps=1e-08";
  Event later = about(Kind::optimizer_settings, 3);
  later.text = "AdamW 0.lr=0.05 0.betas=0.8,0.99 0.eps=1e-08";
  Run run;
  const auto update = [](double rate) {
    return launch("_Z1kPfd", {buffer, std::bit_cast<std::uint64_t>(rate)}, 7);
  };
  run.add({update(0.3), update(0.2)});
  run.capture(1, {begin, update(0.1), event(Kind::optimizer_end)});
  run.add({replay(1), later, replay(1)});
  const auto findings = run.judge.finish().findings;
  REQUIRE(findings.size() == 2);
  CHECK_THAT(findings[0].message, mentions("`lr` of AdamW"));
  CHECK_THAT(findings[1].consequence, mentions("0.8,0.99"));
}

TEST_CASE("pageable memory must outlive the graph, and a result must be waited for") {
  const auto [is_freed, waits] =
      GENERATE(table<bool, bool>({{false, true}, {true, true}, {false, false}}));
  Event download = at_address(Kind::copy, 0x5500, 4, 7);
  download.memory = trace::Memory::pageable;
  download.flags = trace::flag::followed;
  Run run;
  run.capture(1, {download});
  if (is_freed) run.add({at_address(Kind::host_free, 0x5500)});
  run.add({replay(1), event(waits ? Kind::synchronize : Kind::other), replay(1)});
  CHECK(run.verdict() == (is_freed || !waits ? "error pageable-copy:7" : ""));
}

TEST_CASE("what is written where a dead source lay is no second finding") {
  Event upload = at_address(Kind::copy, buffer, 4, 7);
  upload.source = 0x5500;
  upload.source_memory = trace::Memory::pageable;
  upload.flags = trace::flag::followed;
  const bool is_dead = GENERATE(false, true);
  Run run;
  run.capture(1, {upload});
  if (is_dead) run.add({at_address(Kind::host_free, 0x5500)});
  run.add({replay(1), at_address(Kind::host_write, 0x5500, 4)});
  CHECK(run.verdict() == (is_dead ? "error pageable-copy:7" : "error host-buffer:7"));
}

TEST_CASE("a graph outlives neither its module nor its pages' contents") {
  Event reads = launch(add_row, {buffer, rows}, 7);
  reads.kernel = trace::make_kernel(add_row, 0, reads.kernel->parameters, 77);
  Event map = allocation(rows);
  map.flags = trace::flag::mapped;
  map.handle = 4;
  Event unmap = map;
  unmap.kind = Kind::free;
  const Event new_pages = about(Kind::pages_create, 4);
  const auto verdict = [&](const std::vector<Event>& between) {
    Run run;
    run.add({new_pages, map});
    run.capture(1, {reads});
    run.add(between);
    run.add({replay(1)});
    return run.verdict();
  };
  CHECK(verdict({about(Kind::module_unload, 77)}) == "error teardown-order:7");
  CHECK(verdict({about(Kind::module_unload, 78)}).empty());
  CHECK(verdict({unmap, new_pages, map}) == "error stale-input:7");
  CHECK(verdict({unmap, new_pages, map, upload(rows, 2)}).empty());
  CHECK(verdict({unmap, map}).empty());
}

TEST_CASE("a tensor in a large struct is followed, and may be made again by the same code") {
  std::vector<std::uint64_t> operands(64);
  operands[40] = buffer;
  Event product = launch("nvjet", operands, 7, true);
  product.flags = trace::flag::tidy;
  const auto verdict = [&](const std::vector<Event>& after) {
    Run run;
    run.add({block(buffer), upload(buffer, 2)});
    run.capture(1, {product});
    run.add({at_address(Kind::block_free, buffer)});
    run.add(after);
    run.add({replay(1)});
    return run.verdict();
  };
  CHECK(verdict({}) == "error freed-memory:7");
  CHECK(verdict({block(buffer), upload(buffer, 3)}) == "error freed-memory:7");
  CHECK(verdict({block(buffer), upload(buffer, 2)}).empty());
}

TEST_CASE("a graph's result is followed until the next replay") {
  const std::uint64_t result = buffer + 512;
  const Event use = elementwise({buffer, result}, 9);
  const auto verdict = [&](const std::vector<Event>& events) {
    Run run;
    run.add(non_blocking_streams());
    run.add({block(buffer)});
    run.capture(
        1, {block(result), elementwise({result, buffer}, 5), at_address(Kind::block_free, result)});
    run.capture(2, {block(result), elementwise({result, buffer}, 7)});
    run.add(events);
    return run.verdict();
  };
  CHECK(verdict({replay(1), replay(2), use}).empty());
  CHECK(verdict({replay(2), replay(1), use}) == "error pool-aliasing:5");
  CHECK(verdict({use}) == "error stale-input:7");
  CHECK(verdict({replay(2), upload(result, 9), replay(2)}) == "error stale-input:7");
  CHECK(verdict({replay(2), elementwise({result}, 9), replay(2)}).empty());
  CHECK(verdict({replay(2), on_side(use), replay(2)}) == "error pool-aliasing:7");
  CHECK(verdict({replay(2), on_side(use), on_side(about(Kind::event_record, 8)),
                 about(Kind::event_wait, 8), replay(2)})
            .empty());
}

TEST_CASE("gradients that are dropped between replays never reach the optimizer") {
  const bool is_read = GENERATE(false, true);
  Event backward = elementwise({buffer}, 7);
  backward.stack =
      in_python({{"train.py", "step", 7}, {"/site-packages/graph.py", "_engine_run_backward", 1}});
  Run run;
  run.capture(1, {block(buffer), backward});
  run.add({at_address(Kind::block_free, buffer), replay(1), event(Kind::optimizer_begin)});
  if (is_read) run.add({launch("update", {buffer})});
  run.add({event(Kind::optimizer_end), replay(1)});
  CHECK(run.verdict() == (is_read ? "" : "error stale-input:7"));
}

TEST_CASE("an input that is rebound leaves the graph's own unfilled") {
  const std::uint64_t stride = GENERATE(0, 512);
  Run run;
  for (std::uint64_t i = 0; i < 4; ++i) run.add({block(buffer + 512 * i)});
  run.add({upload(buffer, 2)});
  run.capture(1, {launch(add_row, {0, buffer}, 7)});
  for (std::uint64_t i = 0; i < 4; ++i) run.add({upload(buffer + stride * i, 2), replay(1)});
  CHECK(run.verdict() == (stride == 0 ? "" : "error stale-input:7"));
}

TEST_CASE("an input for each of several graphs is no rebound one") {
  Run run;
  for (std::uint64_t i = 0; i < 5; ++i) {
    run.add({block(buffer + 512 * i), upload(buffer + 512 * i, 2)});
    run.capture(1 + i, {launch(add_row, {0, buffer + 512 * i}, 7)});
    run.add({replay(1 + i)});
  }
  CHECK(run.verdict().empty());
}

TEST_CASE("memory is freed only after the streams that use it") {
  const bool on_users_stream = GENERATE(false, true);
  Event owned = allocation(rows);
  owned.stream = step_stream;
  const Event free = at_address(Kind::free, rows, 0, 7);
  Run run;
  run.add(non_blocking_streams());
  run.capture(1, {owned, about(Kind::event_record, 8), on_side(about(Kind::event_wait, 8)),
                  on_side(launch("k", {rows})), on_users_stream ? on_side(free) : free,
                  on_side(about(Kind::event_record, 8)), about(Kind::event_wait, 8)});
  CHECK(run.verdict() == (on_users_stream ? "" : "error pool-aliasing:7"));
}

TEST_CASE("a communicator whose destruction never ends is blamed on its graph") {
  const bool ends = GENERATE(false, true);
  Event destroy = about(Kind::range_begin, 4, 7);
  destroy.text = "ncclCommDestroy";
  Run run;
  run.capture(1, {launch("ncclDevKernel", {})});
  run.add({replay(1), destroy, about(Kind::range_end, ends ? 4 : 5)});
  CHECK(run.verdict() == (ends ? "" : "error teardown-order:7"));
}

TEST_CASE("the eager part of a program with graphs is judged on request") {
  const bool whole_step = GENERATE(false, true);
  Run run{{.whole_step = whole_step}};
  run.capture(1, {launch("k", {})});
  for (int i = 0; i < 4; ++i) run.step({replay(1), event(Kind::synchronize, 7)});
  CHECK(run.verdict() == (whole_step ? "error host-sync:7" : ""));
}

TEST_CASE("a graphed part's warm-up is not compared with the steps that replay it") {
  const bool falls_back = GENERATE(false, true);
  Run run{{.whole_step = true}};
  const Event part = launch("part", {}, 2);
  for (int i = 0; i < 9; ++i) {
    if (i == 4) run.capture(1, {part});
    run.step({i < 4 || (falls_back && i == 7) ? part : replay(1), launch("rest", {}, 3)});
  }
  CHECK(run.judge.finish().exit_code() == (falls_back ? 1 : 0));
}
