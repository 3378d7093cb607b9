// The rules on traces that are built here. wrong-device is among them because it takes two GPUs.
#include <bit>
#include <functional>

#include "builder.hpp"
#include "rules/model/compare.hpp"
#include "support/catch.hpp"

using namespace stepgraph;

namespace {

std::uint64_t bits(float value) { return std::bit_cast<std::uint32_t>(value); }
constexpr std::uint64_t host_address = 0x7ffc88136aa0;

/// The verdict on a struct whose middle word takes the given values, beside `neighbor`.
std::string judge_word(std::uint64_t neighbor, const std::function<std::uint64_t(int)>& value) {
  Run run;
  for (int i = 0; i < 8; ++i) run.step({launch("_Z1k1S", {neighbor, value(i), buffer}, 1, true)});
  return run.verdict();
}

Event read_back(std::uint64_t source, std::uint32_t line) {
  Event copy = event(Kind::copy, line);
  copy.source = source;
  copy.memory = trace::Memory::pageable;
  copy.bytes = 4;
  return copy;
}

}  // namespace

TEST_CASE("a pointer into another device's memory is wrong-device, unless peers have access") {
  const bool peers = GENERATE(false, true);
  Run run;
  run.add({allocation(2 * buffer, 1)});
  Event access = event(Kind::peer_access);
  access.value = 1;
  if (peers) run.add({access});
  for (int i = 0; i < 4; ++i) run.step({launch("_Z1kPfS_", {buffer, 2 * buffer}, 7)});
  CHECK(run.verdict() == (peers ? "" : "error wrong-device:7"));
}

TEST_CASE("another Step's body on another thread is escaped work only if it shares data") {
  const auto [in_body, address, verdict] = GENERATE(
      table<bool, std::uint64_t, std::string>({{false, buffer + 256, "note escaped-work:9"},
                                               {true, buffer + 256, ""},
                                               {true, buffer, "error escaped-work:9"}}));
  Event outsider = launch("_Z5otherPf", {address}, 9);
  outsider.thread = 2;
  outsider.stream = 2 * step_stream;
  outsider.in_body = in_body;
  Run run;
  for (int i = 0; i < 4; ++i) run.step({launch("_Z1kPf", {buffer}), outsider});
  CHECK(run.verdict() == verdict);
}

TEST_CASE("another device's stream or event is wrong-device") {
  const int device = GENERATE(0, 1);
  Event stream = event(Kind::stream_create);
  stream.device = device;
  Event created = event(Kind::event_create);
  Event record = event(Kind::event_record, 8);
  created.handle = record.handle = 0x2000;
  Event kernel = launch("k", {}, 7);
  kernel.result = device == 0 ? 0 : 400;
  Run run;
  run.add({stream, created});
  for (int i = 0; i < 4; ++i) run.step({kernel, record});
  CHECK(run.verdict() == (device == 0 ? "" : "error wrong-device:7, error wrong-device:8"));
}

TEST_CASE("computed values in a struct are errors") {
  const std::string error = "error frozen-value:1";
  for (const std::uint64_t neighbor : {std::uint64_t{0}, host_address}) {
    CHECK(judge_word(neighbor, [](int i) { return bits(1.0F / (i + 3)) << 32; }) == error);
    CHECK(judge_word(neighbor, [](int i) { return bits(i % 2 ? 0.3F : 0.7F); }) == error);
    CHECK(judge_word(neighbor, [](int i) { return bits(i) << 32; }) == error);
    CHECK(judge_word(neighbor, [](int i) { return std::bit_cast<std::uint64_t>(0.1 * i); }) ==
          error);
  }
  CHECK(judge_word(0, [](int i) { return 32 - 3 * i; }) == error);
  CHECK(judge_word(0, [](int i) { return 0x7ffc00000000 | bits(0.1F * (i + 1)); }) == error);
}

TEST_CASE("leftovers in a struct are never errors") {
  CHECK(judge_word(0, [](int i) { return host_address + 48 * i; }).empty());
  CHECK(judge_word(0, [](int i) { return 0x3d718230 + 0x1230 * i; }).empty());
  CHECK(judge_word(0, [](int i) { return 0x3d71010f + (i << 16); }).empty());
  CHECK(judge_word(0, [](int i) { return 0x7f77c2290000 + (i * 5 % 8 << 16); }).empty());
  CHECK(judge_word(0, [](int i) { return 0x0101010101010101 * (7 * i + 60); }).empty());
  const std::string note = "note frozen-value:1";
  CHECK(judge_word(host_address, [](int i) { return 81 + 89 * i; }) == note);
  CHECK(judge_word(host_address, [](int i) { return 0x513d718231 + 1000003 * i; }) == note);
  CHECK(judge_word(0, [](int i) { return i % 3 == 0 ? 64 : 0; }) == note);
}

TEST_CASE("what looks like a float is one in PyTorch's functor and not in its table of strides") {
  const auto verdict = [](std::size_t word) {
    Run run;
    for (int i = 0; i < 8; ++i) {
      std::vector<std::uint64_t> words(67);
      words[word] = bits(1.0F / (i + 3)) << 32;
      run.step({launch("_ZN2at6native18elementwise_kernelE1S", words, 1, true)});
    }
    return run.verdict();
  };
  CHECK(verdict(9).empty());
  CHECK(verdict(66) == "error frozen-value:1");
}

TEST_CASE("a value that starts to change late is found") {
  Run run;
  for (int i = 0; i < 3000; ++i) run.step({launch("_Z1kl", {i < 2990 ? 1U : 2U})});
  CHECK(run.verdict() == "error frozen-value:1");
}

TEST_CASE("a counter is only a note where its code has asked about capture") {
  const bool asks = GENERATE(false, true);
  Run run;
  for (std::uint64_t i = 0; i < 6; ++i) {
    run.step({event(asks ? Kind::capture_query : Kind::other), launch("_Z1km", {4 * i})});
  }
  CHECK(run.verdict() == (asks ? "note frozen-value:1" : "error frozen-value:1"));
}

TEST_CASE("a wait for outside work is excused only where its code has looked for a graph") {
  const bool for_graph = GENERATE(false, true);
  Event query = event(Kind::capture_query, 3);
  query.text = for_graph ? "cuStreamGetCaptureInfo_v3" : "cuStreamIsCapturing";
  Event wait = event(Kind::event_wait, 3);
  wait.handle = 0x2000;
  Run run;
  for (int i = 0; i < 4; ++i) run.step({query, wait, launch("k", {})});
  CHECK(run.verdict() == (for_graph ? "" : "error outside-dependency:3"));
}

TEST_CASE("operations that trade places are changing-work") {
  Run run;
  const Event first = launch("a", {}, 1);
  const Event second = launch("b", {}, 2);
  for (int i = 0; i < 6; ++i) run.step({i < 4 ? first : second, i < 4 ? second : first});
  CHECK(run.verdict() == "error changing-work:2, error changing-work:1");
}

TEST_CASE("buffers that swap roles are changing-address even without types") {
  Run run;
  for (int i = 0; i < 8; ++i) {
    run.step({launch("k", {buffer + 512 * (1 + i % 2), buffer + 512 * (2 - i % 2)})});
  }
  CHECK(run.verdict() == "error changing-address:1");
}

TEST_CASE("in process, a capture is compared with the eager steps and checked at once") {
  const auto verdict = [](const std::vector<Event>& captured) {
    Run run{{.skip_steps = 1, .same_body = true}};
    for (int i = 0; i < 3; ++i) run.step({launch("_Z1kl", {1}, 5)});
    run.add({event(Kind::step_begin), event(Kind::capture_begin, 4)});
    run.add(captured);
    run.add({event(Kind::capture_end), event(Kind::step_end)});
    return run.verdict();
  };
  CHECK(verdict({launch("_Z1kl", {1}, 5)}).empty());
  CHECK(verdict({launch("_Z1kl", {2}, 5)}) == "error frozen-value:5");
  CHECK(verdict({}) == "error changing-work:5, error escaped-work:4");
}

TEST_CASE("a replay over unmapped memory is freed-memory, until it is mapped again") {
  const bool mapped_again = GENERATE(false, true);
  Event map = allocation(2 * buffer);
  map.flags = trace::flag::mapped;
  Event unmap = map;
  unmap.kind = Kind::free;
  Run run;
  run.add({map, event(Kind::capture_begin), launch("k", {2 * buffer}, 9), event(Kind::capture_end),
           event(Kind::graph_launch), unmap});
  if (mapped_again) run.add({map});
  run.add({event(Kind::graph_launch)});
  CHECK(run.verdict() == (mapped_again ? "" : "error freed-memory:9"));
}

TEST_CASE("training is found after an evaluation that is longer than the search window") {
  Run run;
  const std::vector evaluation{launch("forward", {buffer}, 1), read_back(buffer, 2)};
  for (int i = 0; i < 40'000; ++i) run.add(evaluation);
  for (std::uint64_t i = 0; i < 40; ++i) {
    for (int micro = 0; micro < 3; ++micro) {
      run.add({launch("forward", {buffer}, 3), launch("backward", {buffer}, 4)});
    }
    run.add({launch("update", {buffer, buffer, i}, 5)});
    if (i % 4 == 0) run.add({launch("norm", {buffer + 256}, 6), read_back(buffer + 256, 6)});
  }
  const rules::Report report = run.judge.finish();
  CHECK(Run::summarize(report.findings) == "error frozen-value:5");
  CHECK(report.processes.at(0).steps == 40);
}

TEST_CASE("two lists of operations are compared on evidence") {
  const auto compare = [](const std::vector<Event>& before, const std::vector<Event>& after) {
    const std::vector<rules::AddressRange> memory{{buffer, 1 << 20}};
    return Run::summarize(rules::compare_operations(before, after, memory));
  };
  const auto with_struct = [](std::uint64_t padding, float rate, std::uint64_t pointer) {
    return launch("_Z1k1S", {padding, bits(rate) << 32, pointer}, 2, true);
  };
  const Event plain = launch("_Z1kPfl", {buffer, 1}, 1);
  const Event base = with_struct(0, 0.1F, buffer);
  CHECK(compare({plain, base}, {plain, with_struct(host_address, 0.1F, buffer)}).empty());
  CHECK(compare({plain, base}, {plain, with_struct(0, 0.2F, buffer)}) == "error frozen-value:2");
  CHECK(compare({base}, {with_struct(0, 0.1F, buffer + 8)}) == "error changing-address:2");
  CHECK(compare({plain}, {launch("_Z1kPfl", {buffer, 2})}) == "error frozen-value:1");
  CHECK(compare({plain}, {launch("_Z1kPfl", {3 * buffer, 1})}) == "error changing-address:1");
  CHECK(compare({plain, base}, {plain}) == "error changing-work:2");
}

TEST_CASE("arms and loops are compared only with themselves") {
  const auto in_part = [](std::uint32_t part, std::uint32_t visit, float value) {
    Event call = launch("_Z1kPfd", {buffer, std::bit_cast<std::uint64_t>(double{value})}, 5);
    call.part = part;
    call.visit = visit;
    return call;
  };
  const auto verdict = [&](const std::function<std::vector<Event>(std::uint32_t)>& step) {
    Run run;
    for (std::uint32_t i = 0; i < 6; ++i) run.step(step(i));
    return run.verdict();
  };
  // One line serves two arms in turn, and then the step itself.
  CHECK(verdict([&](std::uint32_t i) {
          return std::vector{in_part(1 + i % 2, i, static_cast<float>(i % 2)), in_part(0, 0, 9)};
        }).empty());
  const auto loop = [&](std::uint32_t passes, float stride) {
    std::vector<Event> calls;
    calls.reserve(passes + 1);
    for (std::uint32_t k = 0; k <= passes; ++k) calls.push_back(in_part(1, k, 1 + stride * k));
    return calls;
  };
  CHECK(verdict([&](std::uint32_t i) { return loop(i, 0); }).empty());
  CHECK(verdict([&](std::uint32_t i) { return loop(i, 1); }) == "error frozen-value:5");
  CHECK(verdict([&](std::uint32_t i) { return std::vector(1 + i % 2, in_part(1, i, 1)); }) ==
        "error changing-work:5");
}

TEST_CASE("two captures that differ in padding after a member give nothing") {
  const auto judge = [](std::uint64_t padding) {
    const std::vector before{launch("k", {1, 2, 3, 256}, 1, true)};
    const std::vector after{launch("k", {1, 2, 3, padding << 32 | 256}, 1, true)};
    return Run::summarize(stepgraph::rules::compare_operations(before, after));
  };
  CHECK(judge(0x5580).empty());
  CHECK(judge(0x7ffc).empty());
  CHECK(judge(7) == "note frozen-value:1");
}

TEST_CASE("a launch is shown at its caller with or without the kernel's wrapper") {
  using namespace stepgraph::trace;
  const auto frame = [](const char* function, std::uint32_t line) {
    return std::make_shared<const StackFrame>(StackFrame{function, "train.cu", line, "train"});
  };
  const FramePtr stub = frame("__device_stub__ZN12_GLOBAL__N_13addEPff", 1);
  for (const char* wrapper :
       {"add", "(anonymous namespace)::add", "void ops::add<float>(float*)"}) {
    CHECK(Stack{{stub, frame(wrapper, 2), frame("update", 3)}}.lead()->line == 3);
  }
  for (const char* caller : {"<lambda>", "update"}) {
    CHECK(Stack{{stub, frame(caller, 2), frame("main", 3)}}.lead()->line == 2);
  }
}

TEST_CASE("an integer that changes in a large struct is found unless a library launched it") {
  const std::uint64_t stride = GENERATE(1, 5'000'000, 1 << 22, 1 << 28);
  const auto roomy = [&](const char* name, std::uint64_t step, std::uint64_t leftover = 0) {
    std::vector<std::uint64_t> words(64);
    words[0] = buffer;
    words[20] = stride * step;
    words[50] = leftover;
    return launch(name, words, 1, true);
  };
  const auto verdict = [&](const char* name, std::uint64_t leftover) {
    Run run;
    for (int i = 1; i < 8; ++i) run.step({roomy(name, i, leftover)});
    return run.verdict();
  };
  CHECK(verdict("_Z1k1S", 0) == "error frozen-value:1");
  CHECK(verdict("_ZN2at6native1kE1S", 0).empty());
  if (stride == 1) CHECK(verdict("_Z1k1S", host_address) == "note frozen-value:1");
  const std::vector<rules::AddressRange> memory{{buffer, 1 << 20}};
  CHECK_FALSE(rules::compare_operations(std::vector{roomy("_Z1k1S", 1)},
                                        std::vector{roomy("_Z1k1S", 2)}, memory)
                  .empty());
}

TEST_CASE("an event that a Step's body records for the host is an error") {
  const auto verdict = [](std::uint32_t flags, bool is_awaited) {
    Event record = event(Kind::event_record, 7);
    record.handle = 5;
    record.flags = flags;
    Event wait = record;
    wait.kind = is_awaited ? Kind::event_wait : Kind::other;
    Run run{{.skip_steps = 0, .same_body = true}};
    run.step({event(Kind::capture_begin), launch("k", {buffer}), record, wait,
              event(Kind::capture_end)});
    return run.verdict();
  };
  CHECK(verdict(0, false) == "error outside-dependency:7");
  CHECK(verdict(0, true).empty());
  CHECK(verdict(trace::flag::external, false).empty());
}

TEST_CASE("a finding without a line says why") {
  rules::Finding finding{Rule::host_sync, Level::error, "waits", "breaks", "do not"};
  finding.stack = at_line(0, "");
  CHECK_THAT(rules::render_findings({&finding, 1}), mentions("no file and line: "));
  finding.stack = at_line(3);
  CHECK_THAT(rules::render_findings({&finding, 1}), !mentions("no file and line"));
}
