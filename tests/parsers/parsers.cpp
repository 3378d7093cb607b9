#include "parsers.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>

#include "corpus.hpp"
#include "data/file_list.hpp"
#include "ledger/settings.hpp"
#include "rules/report/suppressions.hpp"
#include "rules/trace_checker.hpp"
#include "text.hpp"
#include "trace/codec.hpp"
#include "train/token_files.hpp"

namespace {

using namespace stepgraph;
using namespace std::string_literals;

/// With no checksum, which would keep a fuzzer from ever reaching the rules.
void judge_trace(const std::string& bytes) {
  trace::Decoder decoder{false};
  rules::TraceChecker judge{{}};
  decoder.feed(bytes);
  while (const auto event = decoder.next()) judge.add(*event);
  const rules::Report report = judge.finish();
  rules::render_json(report);
  rules::render_sarif(report, "0",
                      [](std::string_view rule) { return std::string{rule} + "\n\nText."; });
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

void read_corpus(const std::string& bytes) {
  const train::Corpus corpus{as_file(bytes)};
  std::vector<int> ids(static_cast<std::size_t>(corpus.size()));
  corpus.read(0, ids);
}

std::string example_tokens() {
  std::string bytes = "\x88\xd8\x34\x01\x01\0\0\0\x02\0\0\0"s;
  bytes.resize(1024 + 4);
  return bytes;
}

/// Only the lines are read: as names, they would send the fuzzer through this machine's files.
void read_shard_list(const std::string& bytes) { train::names_in_list(as_file(bytes)); }

std::vector<Parser> with_the_rest(std::vector<Parser> all) {
  std::ranges::copy(rank_parsers(), std::back_inserter(all));
  std::ranges::copy(restart_parsers(), std::back_inserter(all));
  return all;
}

}  // namespace

std::string as_file(const std::string& bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    throw std::logic_error{"cannot write the input"};
  }
  return "/proc/self/fd/" + std::to_string(file);
}

bool Parser::accepts(const std::string& bytes) const {
  try {
    parse(bytes);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

const std::vector<Parser>& parsers() {
  static const std::vector<Parser> all = with_the_rest(
      {{"trace", judge_trace, example_trace()},
       {"suppressions",
        [](const std::string& bytes) {
          rules::Suppressions{}.read(text::normalized(bytes), "file");
        },
        "version 1\nhost-sync a.py:8 # why\n* function:log\n"},
       {"settings", [](const std::string& bytes) { ledger::parse_settings(bytes, "test"); },
        "expandable_segments:True, page_size_mb:4,limit_mb:9,per_process_memory_fraction:0.5"},
       {"ranks", [](const std::string& bytes) { text::parse_ranks(bytes); }, "0, 3 12"},
       {"text", read_corpus,
        "\xff\xfe"
        "a\0\r\0\n\0\x3d\xd8\0\xde"s},
       {"tokens", read_corpus, example_tokens()},
       {"npy", read_corpus,
        npy_file("{'descr': '<i4', 'fortran_order': False, 'shape': (2, 3), }\n",
                 counting_ids<std::int32_t>(0, 6))},
       {"shard list", read_shard_list, "# shards\r\na.bin\r\n"}});
  return all;
}
