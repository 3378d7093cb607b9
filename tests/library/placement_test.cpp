#include "plan/placement.hpp"

#include <algorithm>
#include <map>
#include <random>
#include <tuple>

#include "plan/picture.hpp"
#include "support/catch.hpp"

using namespace stepgraph::plan;

namespace {

using Blocks = std::vector<Lifetime>;

/// Sizes span three orders of magnitude. Most blocks are brief, and some last long.
Blocks random_blocks(unsigned seed, std::int64_t count) {
  std::mt19937 random{seed};
  Blocks blocks;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto length = static_cast<std::int64_t>(random() % (random() % 8 == 0 ? count : 8));
    const std::size_t scale = 256U << (random() % 8);
    blocks.push_back({scale * (1 + random() % 8), i, i + 1 + length});
  }
  return blocks;
}

/// Each layer saves an activation until its backward pass, and uses brief scratch both ways.
Blocks training_blocks(unsigned seed, std::int64_t count) {
  std::mt19937 random{seed};
  Blocks blocks;
  const std::int64_t layers = count / 4;
  for (std::int64_t i = 0; i < layers; ++i) {
    const std::int64_t back = 4 * layers - 2 * i;
    for (const auto& [begin, end] :
         {std::pair{2 * i, back}, {2 * i + 1, 2 * i + 3}, {back - 1, back + 2}, {back, back + 1}}) {
      blocks.push_back({4096 * (1 + random() % 16), begin, end});
    }
  }
  return blocks;
}

bool has_no_overlap(const Blocks& blocks, const Placement& placement) {
  std::vector<std::tuple<std::int64_t, bool, std::size_t>> events;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    events.emplace_back(blocks[i].begin, true, i);
    events.emplace_back(blocks[i].end, false, i);
  }
  std::ranges::sort(events);
  std::map<std::size_t, std::size_t> live;
  for (const auto& [tick, starts, i] : events) {
    const std::size_t begin = placement.offsets[i];
    const std::size_t end = begin + blocks[i].bytes;
    if (!starts) {
      live.erase(begin);
      continue;
    }
    const auto after = live.lower_bound(end);
    if (after != live.begin() && std::prev(after)->second > begin) return false;
    if (end > placement.bytes || begin % 256 != 0) return false;
    live[begin] = end;
  }
  return true;
}

double gap(const Blocks& blocks, const Placement& placement) {
  return static_cast<double>(placement.bytes) / static_cast<double>(peak_bytes(blocks)) - 1;
}

}  // namespace

TEST_CASE("the lower bound is the most that is live at once") {
  CHECK(peak_bytes(Blocks{{100, 0, 2}, {50, 1, 3}, {120, 2, 4}}) == 170);
  CHECK(place({}).bytes == 0);
}

TEST_CASE("a plan never overlaps two live blocks and stays near the lower bound", "[plan]") {
  const bool trains = GENERATE(false, true);
  double total = 0;
  double worst = 0;
  constexpr unsigned seeds = 100;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const Blocks blocks = (trains ? training_blocks : random_blocks)(seed, 4 + seed * 3);
    const Placement placement = place(blocks);
    CAPTURE(trains, seed);
    REQUIRE(has_no_overlap(blocks, placement));
    REQUIRE(gap(blocks, placement) >= 0);
    total += gap(blocks, placement);
    worst = std::max(worst, gap(blocks, placement));
  }
  WARN((trains ? "training" : "random")
       << " lifetimes: mean gap " << total / seeds * 100 << "%, worst " << worst * 100 << "%");
  CHECK(total / seeds < 0.02);
}

TEST_CASE("a plan is the same every time") {
  const Blocks blocks = random_blocks(7, 300);
  CHECK(place(blocks).offsets == place(blocks).offsets);
}

TEST_CASE("100000 allocations are planned with no overlap", "[plan]") {
  const bool trains = GENERATE(false, true);
  const Blocks blocks = (trains ? training_blocks : random_blocks)(1, 100'000);
  const Placement placement = place(blocks);
  WARN((trains ? "training" : "random")
       << " lifetimes: gap " << gap(blocks, placement) * 100 << "%");
  CHECK(has_no_overlap(blocks, placement));
}

TEST_CASE("the picture of a plan keeps names as text") {
  const Blocks blocks{{1U << 20U, 0, 2}, {1U << 20U, 1, 3}};
  const std::vector<std::string> names{"a<b & c", "logits"};
  const std::string svg = draw("</svg>", blocks, place(blocks), names);
  CHECK_THAT(svg, mentions("a&lt;b &amp; c") && mentions(">logits</text>") &&
                      mentions("&lt;/svg&gt;: 2 temporaries in 2.0 MiB"));
  const std::vector<std::string> broken{"caf\xe9\x01", "é\uffff"};
  CHECK_THAT(draw("\xff", blocks, place(blocks), broken),
             mentions("caf\\xe9\\x01") && mentions("é\\xef\\xbf\\xbf") && mentions("\\xff: 2"));
}

TEST_CASE("a plan with room to spare stays within it and reuses memory later", "[plan]") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    const Blocks blocks = random_blocks(seed, 60);
    const std::size_t extra = std::size_t{1} << (12 + seed);
    const Placement apart = place_apart(blocks, extra);
    CHECK(apart.bytes <= place(blocks).bytes + extra);
    for (std::size_t a = 0; a < blocks.size(); ++a) {
      for (std::size_t b = a + 1; b < blocks.size() && blocks[b].begin < blocks[a].end; ++b) {
        REQUIRE((apart.offsets[a] + blocks[a].bytes <= apart.offsets[b] ||
                 apart.offsets[b] + blocks[b].bytes <= apart.offsets[a]));
      }
    }
  }
  const Blocks in_turn{{256, 0, 1}, {256, 1, 2}};
  CHECK(place_apart(in_turn, 0).bytes == 256);
  CHECK(place_apart(in_turn, 512).bytes == 512);
}
