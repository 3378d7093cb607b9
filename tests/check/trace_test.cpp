// The trace format, stacks, symbols, and the ring that carries events between processes.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <thread>

#include "../../tools/check/ring.hpp"
#include "builder.hpp"
#include "support/catch.hpp"
#include "trace/file.hpp"
#include "trace/stack_sampler.hpp"
#include "trace/symbolizer.hpp"

using namespace stepgraph;
using trace::FieldType;

struct Padded {
  char flag;
  const float* input;
  float rate;
};

/// Stands in for the host function that nvcc makes for a kernel.
__attribute__((noinline, used)) float padded_kernel(Padded settings, int count) {
  return settings.rate * static_cast<float>(count);
}

namespace {

namespace fs = std::filesystem;

struct Scratch {
  Scratch() { fs::create_directory(folder); }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
  std::vector<Event> read(const std::string& bytes) const {
    std::ofstream{file, std::ios::binary} << bytes;
    std::vector<Event> events;
    trace::read_file(file, [&](Event each) { events.push_back(std::move(each)); });
    return events;
  }
  std::string write(const std::vector<Event>& events) const {
    trace::FileWriter writer{file};
    for (const Event& each : events) writer.write(each);
    writer.close();
    std::ifstream in{file, std::ios::binary};
    return {std::istreambuf_iterator<char>{in}, {}};
  }

  fs::path folder = fs::temp_directory_path() / ("stepgraph-test-" + std::to_string(getpid()));
  std::string file = folder / "trace";
};

}  // namespace

TEST_CASE("events come back from a file as they were written") {
  const Scratch scratch;
  Event written = launch("_Z1kPKff", {buffer, 7}, 12);
  written.device = -1;
  written.stream = trace::per_thread_stream | 5;
  written.grid = {1, 2, 3};
  const std::string bytes = scratch.write({written, written, Event{}});
  const auto events = scratch.read(bytes);
  REQUIRE(events.size() == 3);
  CHECK(events[0].device == -1);
  CHECK(events[0].stream == written.stream);
  CHECK(events[0].arguments == written.arguments);
  CHECK(events[0].stack->lead()->line == 12);
  CHECK(events[0].kernel == events[1].kernel);
  CHECK(scratch.write(events) == bytes);
}

TEST_CASE("a trace that is cut short or altered anywhere is refused") {
  const Scratch scratch;
  const std::string bytes = scratch.write({launch("_Z1kPKff", {buffer, 7}), allocation(buffer)});
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    CHECK_THROWS_AS(scratch.read(bytes.substr(0, i)), trace::TraceError);
    for (const int flip : {0x01, 0x80, 0xff}) {
      std::string altered = bytes;
      altered[i] = static_cast<char>(altered[i] ^ flip);
      CHECK_THROWS_AS(scratch.read(altered), trace::TraceError);
    }
  }
  CHECK_THROWS_WITH(scratch.read(bytes + "x"), mentions("after its end"));
  CHECK_THROWS_WITH(scratch.read("SGTRACE\2"), mentions("trace format 2"));
  CHECK_THROWS_WITH(scratch.read("SGTRACE\1\1\xff\xff\xff\x7f"), mentions("larger than 1 MiB"));
}

TEST_CASE("records and kinds from a later release are passed over") {
  std::string bytes = "\x09\x02xy";
  trace::Encoder encoder;
  encoder.encode(event(static_cast<Kind>(200)), bytes);
  encoder.encode(event(Kind::memset), bytes);
  trace::Decoder decoder{false};
  decoder.feed(bytes);
  CHECK(decoder.next().value_or(Event{}).kind == Kind::memset);
}

TEST_CASE("a mangled name gives its parameters' types") {
  const auto kernel =
      trace::make_kernel("_Z1kIfEvPT_PKS0_S0_i1S", 0, {{0, 8}, {8, 8}, {16, 4}, {20, 4}, {24, 4}});
  std::vector<FieldType> types;
  for (const trace::Field& field : kernel->fields) types.push_back(field.type);
  CHECK(types == std::vector{FieldType::pointer, FieldType::const_pointer, FieldType::floating,
                             FieldType::integer, FieldType::opaque});
  CHECK(trace::short_name("void a::(anonymous namespace)::f<b<int> >(int) const") == "a::f");
}

TEST_CASE("sampled stacks tell call sites apart, and resolve to their lines") {
  trace::StackSampler sampler;
  trace::Symbolizer symbolizer;
  std::vector<Event> events;
  const auto sample = [&] {
    events.emplace_back().stack = sampler.sample();
    symbolizer.resolve(events.back());
  };
  const std::uint32_t line = __LINE__ + 2;
  for (int i = 0; i < 3; ++i) {
    sample();
    sample();
  }
  for (std::uint32_t i = 0; i < events.size(); ++i) {
    const trace::Stack& stack = *events[i].stack;
    CHECK(trace::base_name(stack.lead()->file) == "trace_test.cpp");
    CHECK(stack.lead()->function == "<lambda>");
    CHECK(stack.frames().at(stack.user_frames().at(1))->line == line + i % 2);
  }
}

TEST_CASE("debug info gives a struct's members and leaves out its padding") {
  Event launched;
  launched.stack = trace::StackSampler{}.sample();
  launched.kernel = trace::make_kernel("_Z13padded_kernel6Paddedi", 0, {{0, 24}, {24, 4}});
  trace::Symbolizer{}.resolve(launched);
  std::string fields;
  for (const trace::Field& field : launched.kernel->fields) {
    fields +=
        field.name + '@' + std::to_string(field.offset) + '+' + std::to_string(field.size) + ' ';
  }
  CHECK(fields == "settings.flag@0+1 settings.input@8+8 settings.rate@16+4 count@24+4 ");
}

TEST_CASE("the ring carries more than it holds, in order") {
  const Scratch scratch;
  auto writer = check::Ring::create(scratch.folder);
  auto reader = check::Ring::adopt(fs::directory_iterator{scratch.folder}->path());
  std::string sent;
  for (int i = 0; sent.size() < (10 << 20); ++i) sent += std::to_string(i);
  const std::jthread thread{[&] { writer.write(sent, getpid()); }};
  std::string received;
  for (std::string piece; received.size() < sent.size(); received += piece) reader.read(piece);
  CHECK((received == sent));
}
