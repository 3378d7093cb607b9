#include "parsers.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <sstream>

#include "corpus.hpp"
#include "ledger/settings.hpp"
#include "ranks/launcher.hpp"
#include "restart/safetensors.hpp"
#include "rules/judge.hpp"
#include "rules/suppressions.hpp"
#include "text.hpp"
#include "trace/codec.hpp"

namespace {

using namespace stepgraph;
using namespace std::string_literals;

/// The path of a file in memory, which the next call overwrites.
std::string as_file(const std::string& bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    throw std::logic_error{"cannot write the input"};
  }
  return "/proc/self/fd/" + std::to_string(file);
}

/// With no checksum, which would keep a fuzzer from ever reaching the rules.
void judge_trace(const std::string& bytes) {
  trace::Decoder decoder{false};
  rules::Judge judge{{}};
  decoder.feed(bytes);
  while (const auto event = decoder.next()) judge.add(*event);
  const rules::Report report = judge.finish();
  rules::render_json(report);
  rules::render_sarif(report, "0");
}

std::string example_trace() {
  trace::Encoder encoder;
  std::string bytes;
  for (int step = 0; step < 5; ++step) {
    for (const trace::Kind kind : {trace::Kind::step_begin, trace::Kind::kernel, trace::Kind::copy,
                                   trace::Kind::synchronize, trace::Kind::step_end}) {
      trace::Event event;
      event.kind = kind;
      event.text = "step";
      if (kind == trace::Kind::kernel) {
        event.kernel = trace::make_kernel("_Z3addPff", 1, {{0, 8}, {8, 4}});
        event.arguments.resize(12);
      }
      encoder.encode(event, bytes);
    }
  }
  return bytes;
}

/// Each line is NAME=VALUE.
void read_launcher(const std::string& bytes) {
  std::map<std::string, std::string> variables;
  std::istringstream lines{bytes};
  for (std::string name; std::getline(lines, name, '=');) std::getline(lines, variables[name]);
  ranks::read_world([&](const char* name) { return variables[name].c_str(); });
}

void read_corpus(const std::string& bytes) {
  const train::Corpus corpus{as_file(bytes)};
  std::vector<int> ids(static_cast<std::size_t>(corpus.size()));
  corpus.read(0, ids);
  corpus.decode(ids);
}

void read_safetensors(const std::string& bytes) {
  const train::Safetensors file{as_file(bytes)};
  for (const auto& [name, tensor] : file.tensors()) {
    const auto offset = static_cast<std::size_t>(tensor.bytes.data() - file.bytes().data());
    if (offset > bytes.size() || tensor.bytes.size() > bytes.size() - offset) {
      throw std::logic_error{name + " lies outside its file"};
    }
  }
}

std::string example_safetensors() {
  const std::string header =
      R"({"__metadata__":{"a":"b"},"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}})";
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + std::string(8, '\0');
}

std::string example_tokens() {
  std::string bytes = "\x88\xd8\x34\x01\x01\0\0\0\x02\0\0\0"s;
  bytes.resize(1024 + 4);
  return bytes;
}

}  // namespace

bool Parser::accepts(const std::string& bytes) const {
  try {
    parse(bytes);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

const std::vector<Parser>& parsers() {
  static const std::vector<Parser> all{
      {"trace", judge_trace, example_trace()},
      {"suppressions",
       [](const std::string& bytes) {
         rules::Suppressions{}.read(text::normalized(bytes), "file");
       },
       "version 1\nhost-sync a.py:8 # why\n* function:log\n"},
      {"settings", [](const std::string& bytes) { ledger::parse_settings(bytes, "test"); },
       "expandable_segments:True, page_size_mb:4,limit_mb:9,per_process_memory_fraction:0.5"},
      {"ranks", [](const std::string& bytes) { text::parse_ranks(bytes); }, "0, 3 12"},
      {"launcher", read_launcher,
       "SLURM_PROCID=1\nSLURM_NTASKS=4\nSLURM_LOCALID=0\nSLURM_JOB_NODELIST=g[03-08,11],b\n"},
      {"text", read_corpus,
       "\xff\xfe"
       "a\0\r\0\n\0\x3d\xd8\0\xde"s},
      {"tokens", read_corpus, example_tokens()},
      {"safetensors", read_safetensors, example_safetensors()}};
  return all;
}
