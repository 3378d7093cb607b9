#include "library/kernels.hpp"
#include "library/snapshot_reader.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace {

struct SnapshotRig {
  explicit SnapshotRig(std::vector<int> ranks = {}) {
    sg::HistoryOptions history;
    history.path = folder / "auto.pickle";
    history.every_steps = 5;
    history.ranks = std::move(ranks);
    history.rank = 1;
    gpu.record_history(history);
    weights = gpu.zeros<float>({3 * mebibyte + 1}, {"weights", "model"});
  }

  ScratchFolder folder;
  sg::Context gpu{with_allocator("limit_mb:100")};
  sg::Tensor<float> weights;
  sg::Step step{gpu, [this](sg::Frame& f) {
                  sg::copy(f, weights[0], sg::sum(f, f.zeros<float>({mebibyte}, "hidden")));
                }};
};

}  // namespace

TEST_CASE("snapshots are written on request and on a period and when memory runs out") {
  const bool selected = GENERATE(true, false);
  SnapshotRig rig{selected ? std::vector<int>{} : std::vector{0, 2}};
  const std::string automatic = rig.folder / "auto_1.pickle";
  run(rig.step, 4);
  CHECK(rig.folder.file_count() == 0);
  rig.step.run();
  CHECK(std::filesystem::remove(automatic) == selected);
  CHECK_THROWS_AS(rig.gpu.zeros<float>({100 * mebibyte}), sg::OutOfMemory);
  const std::string asked = rig.gpu.write_snapshot(rig.folder / "asked.pickle");
  CHECK(rig.folder.file_count() == (selected ? 2 : 0));
  if (!selected) return;

  CHECK(ask_snapshot(automatic, "events[-2]['action'], events[-2]['size']") == "oom 419430400");
  const sg::MemoryStats stats = rig.gpu.memory();
  CHECK(ask_snapshot(asked,
                     "sum(b['size'] for b in blocks), sum(b['requested_size'] for b in blocks)") ==
        fmt::format("{} {}", stats.reserved_bytes, stats.lasting_bytes));
  CHECK(
      ask_snapshot(asked,
                   "*(sum(e['action'] == a and 'hidden' in e['frames'][0]['name'] for e in events) "
                   "for a in ('alloc', 'free_completed'))") == "4 4");
}

TEST_CASE("a paused tag stays in a snapshot") {
  SnapshotRig rig;
  run(rig.step, 4);
  const auto unmaps = [&] {
    return ask_snapshot(rig.gpu.write_snapshot(rig.folder / "m"),
                        "sum(e['action'] == 'segment_unmap' for e in events), "
                        "sum(g['total_size'] for g in s['segments'])");
  };
  const std::string before = unmaps();
  rig.gpu.pause("model");
  CHECK(unmaps() == before);
  CHECK_THAT(contents_of(rig.folder / "m_1"), mentions("'weights' (model, paused)"));
}
