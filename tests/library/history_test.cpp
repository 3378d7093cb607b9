#include "ledger/history.hpp"

#include <cstdlib>

#include "library/snapshot_reader.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

using namespace stepgraph;
using namespace stepgraph::ledger;

namespace {
constexpr std::uintptr_t base = 0x7f00'0000'0000;
constexpr std::size_t page = 2 << 20;
const Range everything{base, base + 100 * page};
}  // namespace

TEST_CASE("a snapshot is a pickle whose blocks tile their segments") {
  const ScratchFolder folder;
  History history;
  history.start({});
  history.mapped(everything, std::vector<Range>{{base, base + 2 * page}});
  history.allocated(base + 512, 1000, "wé\xff", "model");
  history.allocated(base + page, 8, "gone", "model");
  history.freed(base + page, 8);
  history.mapped(everything, std::vector<Range>{{base, base + page}});
  history.ran_out(900, 40);
  const std::string file =
      history.write(folder / "m.pickle", 1,
                    {{{base, base + page}, "model", false, true, {{base + 512, 1000, "wé\xff"}}}});

  CHECK(ask_snapshot(file, "[(b['size'], b['requested_size'], b['state']) for b in blocks]") ==
        "[(512, 0, 'inactive'), (1024, 1000, 'active_allocated'), (2095616, 0, 'inactive')]");
  CHECK(ask_snapshot(file, "hex(blocks[1]['address']), blocks[1]['frames'][0]['name']") ==
        "0x7f0000000200 'wé\\xff' (model)");
  CHECK(ask_snapshot(file, "len(blocks[1]['frames']) > 1, len(s['device_traces'])") == "True 2");
  CHECK(ask_snapshot(file, "*(e['action'] for e in events)") ==
        "segment_map alloc alloc free_requested free_completed segment_unmap oom snapshot");
  CHECK(ask_snapshot(file, "events[6]['device_free'], 'addr' in events[6], events[5]['size']") ==
        "40 False 2097152");
}

TEST_CASE("the history keeps only its latest events") {
  const ScratchFolder folder;
  History history;
  HistoryOptions options;
  options.max_events = 3;
  history.start(options);
  for (std::size_t i = 0; i < 10; ++i) history.allocated(base + 256 * i, i, "", "default");
  CHECK(ask_snapshot(history.write(folder / "m", 0, {}), "*(e['size'] for e in events)") ==
        "8 9 0");
}

TEST_CASE("a rank list selects who records and writes") {
  const ScratchFolder folder;
  HistoryOptions options;
  options.path = folder / "memory.v2.pickle";
  options.every_steps = 10;
  options.ranks = {0, 3};
  History history;
  setenv("RANK", "2", 1);
  history.start(options);
  CHECK_FALSE(history.is_recording());
  CHECK_FALSE(history.is_due(10));
  CHECK(history.write(options.path, 0, {}).empty());
  CHECK(folder.file_count() == 0);

  setenv("RANK", "3", 1);
  history.start(options);
  CHECK(history.is_due(20));
  CHECK_FALSE(history.is_due(21));
  CHECK(history.write(options.path, 0, {}) == folder / "memory.v2_3.pickle");
  unsetenv("RANK");

  CHECK(path_for_rank("runs.d/memory", 0) == "runs.d/memory_0");
  CHECK_THROWS_WITH(path_for_rank("runs/", 0), mentions("no name for a file"));
  options.path.clear();
  CHECK_THROWS_WITH(history.start(options), mentions("needs a path"));
}

TEST_CASE("the largest holders are named first and paused ones are not") {
  const std::vector<Segment> segments{
      {{0, page}, "model", false, true, {{0, 1024, "a"}, {1024, 1500, "b"}, {4096, 1024, "a"}}},
      {{page, 9 * page}, "cache", true, true, {{page, 8 * page, "c"}}}};
  CHECK(name_largest_holders(segments) ==
        "; largest holders: 'a' (model) 2.0 KiB, 'b' (model) 1.5 KiB");
}
