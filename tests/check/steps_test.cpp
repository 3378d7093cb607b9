// What is taken as a step, and what counts as one cause, on traces that are built here.
#include <bit>

#include "builder.hpp"
#include "support/catch.hpp"

using namespace stepgraph;

namespace {

using Places = std::vector<Place>;

Event from(Event call, const Places& places, std::uint32_t flags = 0) {
  call.stack = in_python(places);
  call.flags |= flags;
  return call;
}

Places below(Places outer, const Places& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

Event changing(int step) {
  return launch("_Z1kd", {std::bit_cast<std::uint64_t>(1.0 / (step + 3))});
}

/// A forward pass, a backward pass and an update, on three lines of `function` from `line` on.
std::vector<Event> training(const Places& callers, Place function, std::uint64_t optimizer = 1,
                            std::uint32_t flags = 0) {
  const auto at = [&](std::uint32_t offset, const Places& inner = {}) {
    return below(below(callers, {{function.file, function.function, function.line + offset}}),
                 inner);
  };
  Event update = from(about(Kind::optimizer_begin, optimizer), at(2), flags);
  update.text = "AdamW 0.lr=0.1";
  update.value = 1;  // The outermost frame holds the loop.
  return {
      from(launch("forward", {}), at(0), trace::flag::differentiated),
      from(launch("backward", {}), at(1, {{"/site-packages/graph.py", "_engine_run_backward", 1}})),
      update, from(launch("update", {}), at(2)), event(Kind::optimizer_end)};
}

Places in_main(std::uint32_t line) { return {{"train.py", "main", line}}; }

}  // namespace

TEST_CASE("in a flat loop the step runs from the forward pass through the optimizer") {
  Run run;
  for (int i = 0; i < 9; ++i) {
    if (i % 4 == 0) run.add({from(launch("evaluate", {}), in_main(2))});
    run.add({from(changing(i), in_main(3))});
    run.add(training({}, {"train.py", "main", 4}));
    run.add({from(launch("norm", {}), in_main(8), trace::flag::differentiated),
             from(event(Kind::synchronize), in_main(8))});
  }
  const rules::Report report = run.judge.finish();
  CHECK(report.exit_code() == 0);
  CHECK(report.processes.at(0).steps == 9);
  CHECK(report.processes.at(0).covered_share == 21.0 / 37);
}

TEST_CASE(
    "what autograd records before a read is the step's only if the backward pass can use it") {
  const bool is_kept = GENERATE(false, true);
  Run run;
  for (int i = 0; i < 8; ++i) {
    run.add({block(buffer), from(launch("cast", {}), in_main(2), trace::flag::differentiated),
             from(event(Kind::synchronize), in_main(2))});
    if (!is_kept) run.add({at_address(Kind::block_free, buffer)});
    run.add({block(buffer + 512)});
    run.add(training({}, {"train.py", "main", 4}));
    run.add({at_address(Kind::block_free, buffer), at_address(Kind::block_free, buffer + 512)});
  }
  CHECK(run.verdict() == (is_kept ? "error host-sync:2" : ""));
}

TEST_CASE("inputs that a pool places at even distances are no walk through an array") {
  Run run;
  for (std::uint64_t i = 0; i < 8; ++i) {
    std::vector calls = training({}, {"train.py", "main", 4});
    calls[0] = from(launch("_Z7forwardPKf", {buffer + 512 * i}), in_main(4), calls[0].flags);
    run.add({block(buffer + 512 * i), from(launch("upload", {}), in_main(2))});
    run.add(calls);
  }
  CHECK(run.verdict() == "note changing-address:4");
}

TEST_CASE("a function that the loop calls is a step as a whole, with all its optimizers") {
  Run run;
  for (int i = 0; i < 8; ++i) {
    run.add({from(changing(i), below(in_main(20), {{"train.py", "step", 2}}))});
    run.add(training(in_main(20), {"train.py", "step", 3}));
    run.add(training(in_main(20), {"train.py", "step", 6}, 2, trace::flag::unprepared));
    run.add({from(event(Kind::synchronize), below(in_main(20), {{"train.py", "step", 9}})),
             from(event(Kind::synchronize), in_main(21))});
  }
  const rules::Report report = run.judge.finish();
  CHECK(Run::summarize(report.findings) ==
        "error host-sync:9, error frozen-value:8, error frozen-value:2");
  CHECK(report.processes.at(0).steps == 8);
}

TEST_CASE("a draw or a guard before a step's first work belongs to the step") {
  const auto in_step = [](std::uint32_t line) {
    return below(in_main(20), {{"train.py", "step", line}});
  };
  Event guard = from(about(Kind::guard, std::uint64_t{2} << 32 | 2), in_step(2));
  guard.value = 1;
  const bool is_guarded = GENERATE(false, true);
  Run run;
  for (int i = 0; i < 6; ++i) {
    if (is_guarded) run.add({guard, from(event(Kind::synchronize), in_step(2))});
    if (!is_guarded) run.add({from(event(Kind::random_draw), in_step(2), trace::flag::unprepared)});
    run.add({from(launch("noise", {}), in_step(2))});
    run.add(training(in_main(20), {"train.py", "step", 3}));
  }
  CHECK(run.verdict() == (is_guarded ? "" : "error frozen-value:2"));
}

TEST_CASE("a library's reset is a note in an epoch's first step, and an error in any other") {
  const auto [file, when, verdict] = GENERATE(table<std::string, int, std::string>({
      {"/torch/site-packages/metrics.py", 0, "note changing-work:4"},
      {"/site-packages/metrics.py", 2, "error changing-work:4"},
      {"train.py", 0, "error changing-work:9"},
  }));
  const Places epoch = below(in_main(20), {{"train.py", "epoch", 2}});
  Run run;
  for (int i = 0; i < 12; ++i) {
    if (i % 4 == 0) run.add({from(launch("evaluate", {}), in_main(19))});
    std::vector calls = training(epoch, {"train.py", "step", 3});
    calls[2].value = 3;
    const Places reset = below(epoch, {{"train.py", "step", 4}, {file, "reset", 9}});
    if (i % 4 == when) calls.insert(calls.begin() + 1, from(launch("_Z4fillPf", {buffer}), reset));
    run.add(calls);
  }
  CHECK(run.verdict() == verdict);
}

TEST_CASE("a short batch inside an optimizer's closure is one finding") {
  Run run;
  for (std::uint64_t i = 0; i < 9; ++i) {
    std::vector calls{about(Kind::optimizer_begin, 1)};
    for (std::uint32_t line = 3; line < 8; ++line) {
      calls.push_back(from(launch("_Z1kl", {i == 6 ? 96U : 128U}), in_main(line)));
      calls.back().grid = {i == 6 ? 3U : 4U, 1, 1};
    }
    calls.insert(calls.end(), {training({}, {"train.py", "main", 7})[1],
                               from(launch("_Z1kl", {i}), in_main(9)), event(Kind::optimizer_end)});
    run.step(calls);
  }
  CHECK(run.verdict() == "error frozen-value:3, error frozen-value:9");
}

TEST_CASE("an occasional read is a wait, and no change of work besides") {
  Event download = at_address(Kind::copy, 0x5500, 4, 7);
  download.memory = trace::Memory::pinned;
  Run run;
  for (int i = 0; i < 8; ++i) {
    run.step(i == 5 ? std::vector{launch("k", {}), download, event(Kind::synchronize, 7)}
                    : std::vector{launch("k", {})});
  }
  CHECK(run.verdict() == "error host-sync:7");
}

TEST_CASE("a second training loop is not compared with the first") {
  Run run;
  for (const std::uint32_t line : {2, 12}) {
    for (int i = 0; i < 6; ++i) run.add(training({}, {"train.py", "main", line}, line));
  }
  CHECK(run.judge.finish().exit_code() == 0);
}

TEST_CASE("a library's loop answers for its own waits, each on its line, but not an evaluation's") {
  const std::string file = "/site-packages/trainer.py";
  Run run;
  for (int i = 0; i < 8; ++i) {
    run.add({from(event(Kind::synchronize), below(in_main(5), {{file, "fit", 2}}))});
    for (Event& call : training(in_main(5), {file, "fit", 3})) {
      if (call.kind == Kind::optimizer_begin) call.value = 2;
      run.add({call});
    }
    run.add({from(event(Kind::synchronize), below(in_main(5), {{file, "fit", 8}})),
             from(launch("forward", {}),
                  below(in_main(5), {{file, "fit", 9},
                                     {"/site-packages/torch/nn/modules/linear.py", "forward", 1}})),
             from(event(Kind::synchronize), below(in_main(5), {{file, "fit", 9}}))});
  }
  const auto findings = run.judge.finish().findings;
  REQUIRE(Run::summarize(findings) == "error host-sync:5, error host-sync:5");
  CHECK_THAT(rules::render_findings(findings), mentions("inside " + file + ":8") &&
                                                   mentions("inside " + file + ":2") &&
                                                   mentions(".item()"));
}

TEST_CASE("a check that has not looked at the whole step gives status 2") {
  Run run;
  SECTION("most of the loop lies outside it") {
    for (int i = 0; i < 8; ++i) {
      run.add(std::vector(9, from(launch("augment", {}), in_main(2))));
      run.add(training({}, {"train.py", "main", 4}));
    }
  }
  SECTION("a call is not understood") {
    for (int i = 0; i < 4; ++i) run.step({launch("k", {}), event(Kind::unread)});
  }
  SECTION("calls were dropped") {
    for (int i = 0; i < 3; ++i) run.step({launch("k", {})});
    const Event record = event(Kind::event_record);
    run.add({event(Kind::step_begin), launch("k", {})});
    for (int i = 0; i < 500'000; ++i) run.judge.add(record);
    run.add({event(Kind::step_end)});
  }
  const rules::Report report = run.judge.finish();
  CHECK(report.checked);
  CHECK(report.exit_code() == 2);
}

TEST_CASE("a function with a loop over tensors is one step for each call") {
  Run run{{.step_function = "update"}};
  Event wait = event(Kind::synchronize);
  wait.stack = at_line(9, "train.cu", "main");
  for (int i = 0; i < 8; ++i) {
    for (std::uint64_t tensor = 0; tensor < 5; ++tensor)
      run.add({launch("_Z1kPKf", {buffer + 1024 * tensor})});
    run.add({wait});
  }
  const rules::Report report = run.judge.finish();
  CHECK(report.exit_code() == 0);
  CHECK(report.processes.at(0).steps == 8);
}

TEST_CASE("each value of a launch is a finding, and a short batch or a branch is one") {
  Run run;
  SECTION("values") {
    for (std::uint32_t i = 0; i < 6; ++i) {
      Event call = launch("_Z1kll", {i, 7 * i}, 3);
      call.grid = {i + 1, 1, 1};
      run.step({call});
    }
    CHECK(run.verdict() == "error frozen-value:3, error frozen-value:3, error frozen-value:3");
  }
  SECTION("a short batch, with the tuning that it starts") {
    for (int i = 0; i < 9; ++i) {
      std::vector<Event> calls;
      for (std::uint32_t line = 3; line < 8; ++line) {
        calls.push_back(launch("_Z1kl", {i == 6 ? 96U : 128U}, line));
        calls.back().grid = {i == 6 ? 3U : 4U, 1, 1};
      }
      if (i == 6) calls.insert(calls.end(), {launch("trial", {}, 7), event(Kind::synchronize, 7)});
      run.step(calls);
    }
    CHECK(run.verdict() == "error frozen-value:3");
  }
  SECTION("a branch") {
    for (int i = 0; i < 8; ++i) {
      std::vector calls{from(launch("k", {}), in_main(4))};
      for (std::uint32_t line = 10; i == 5 && line < 14; ++line) {
        calls.push_back(from(launch("k", {}), below(in_main(6), {{"train.py", "evaluate", line}})));
      }
      run.step(calls);
    }
    CHECK(run.verdict() == "error changing-work:6");
  }
  SECTION("a lone operation, which is shown on its own line") {
    for (int i = 0; i < 8; ++i) {
      std::vector calls{from(launch("k", {}), in_main(4))};
      if (i == 5) calls.push_back(from(launch("k", {}), below(in_main(6), {{"a.py", "f", 10}})));
      run.step(calls);
    }
    CHECK(run.verdict() == "error changing-work:10");
  }
}

TEST_CASE("a read is excused on the lines that a question about capture governs") {
  const auto verdict = [](const std::vector<Event>& calls) {
    Run run;
    for (int i = 0; i < 4; ++i) run.step(calls);
    return run.verdict();
  };
  const Event wait = event(Kind::synchronize, 5);
  const Event work = launch("k", {}, 4);
  Event guard = from(about(Kind::guard, std::uint64_t{4} << 32 | 6),
                     below(in_main(20), {{"train.py", "step", 4}}));
  guard.value = 1;
  CHECK(verdict({work, guard, from(wait, below(in_main(20), {{"train.py", "step", 6}}))}).empty());
  CHECK(verdict({work, guard, from(wait, below(in_main(20), {{"train.py", "step", 7}}))}) ==
        "error host-sync:7");
  CHECK(verdict({work, guard, from(wait, below(in_main(21), {{"train.py", "step", 6}}))}) ==
        "error host-sync:6");
  CHECK(verdict({work, event(Kind::capture_query, 4), wait}) == "note host-sync:5");
  CHECK(verdict({event(Kind::capture_query, 3), work, wait}) == "error host-sync:5");
}

TEST_CASE("a generator's offset is no finding, unless a capture would not register it") {
  const bool is_own = GENERATE(false, true);
  Run run;
  for (std::uint64_t i = 0; i < 6; ++i) {
    Event draw = event(Kind::random_draw, 3);
    draw.value = 4 * i;
    draw.flags = is_own ? trace::flag::unprepared : 0;
    run.step({draw, launch("_Z1km", {4 * i}, 3)});
  }
  CHECK(run.verdict() == (is_own ? "error frozen-value:3" : ""));
}

TEST_CASE("the offset that PyTorch sends before a replay is part of that replay") {
  const std::string function = GENERATE("replay", "capture_begin");
  const Places places = below(in_main(3), {{"/site-packages/torch/cuda/graphs.py", function, 9}});
  Run run;
  for (int i = 0; i < 6; ++i) run.step({from(changing(i), places)});
  CHECK(run.verdict() == (function == "replay" ? "" : "error frozen-value:3"));
}

TEST_CASE("an event on the legacy stream is an error beside a blocking stream") {
  const auto type = GENERATE(trace::StreamType::blocking, trace::StreamType::non_blocking);
  Event stream = event(Kind::stream_create);
  stream.value = static_cast<std::uint64_t>(type);
  Event timer = about(Kind::event_record, 8, 3);
  timer.stream = trace::legacy_stream;
  Run run;
  run.add({stream});
  for (int i = 0; i < 4; ++i) run.step({timer, launch("k", {})});
  CHECK(run.verdict() == (type == trace::StreamType::blocking ? "error legacy-stream:3" : ""));
}

TEST_CASE("the name of the program's own class changes no verdict") {
  Event allocate = allocation(2 * buffer);
  allocate.stack = at_line(0, "", "PoolAllocator::grow");
  Run run;
  for (int i = 0; i < 4; ++i) run.step({launch("k", {}), allocate});
  CHECK(run.verdict() == "error allocation:0");
}
