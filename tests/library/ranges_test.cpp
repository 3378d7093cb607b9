#include <algorithm>
#include <random>

#include "ledger/free_list.hpp"
#include "ledger/range_set.hpp"
#include "support/catch.hpp"

using namespace stepgraph::ledger;

TEST_CASE("a range set agrees with a bitmap") {
  std::mt19937 random{GENERATE(1U, 2U, 3U)};
  RangeSet set;
  std::vector<char> bitmap(200);
  for (int round = 0; round < 1000; ++round) {
    const std::size_t begin = random() % 170;
    const Range range{begin, begin + random() % 30};
    const bool adds = random() % 2 == 0;
    adds ? set.add(range) : set.remove(range);
    std::fill_n(&bitmap[begin], range.bytes(), adds);

    std::vector<char> drawn(200, 1);
    for (const Range gap : set.gaps({0, 200})) std::fill_n(&drawn[gap.begin], gap.bytes(), 0);
    REQUIRE(drawn == bitmap);
    REQUIRE(set.bytes() == static_cast<std::size_t>(std::ranges::count(bitmap, 1)));
    const auto runs = set.runs();
    REQUIRE(std::ranges::adjacent_find(runs, [](Range a, Range b) { return a.end >= b.begin; }) ==
            runs.end());
  }
}

TEST_CASE("a free list takes the tightest hole and merges neighbours") {
  FreeList list;
  list.give({0, 100});
  list.give({200, 230});
  CHECK(list.take(20) == 200U);
  CHECK(list.take(20) == 0U);
  CHECK_FALSE(list.take(90));
  CHECK_FALSE(list.take(Range{10, 30}));
  CHECK(list.take(Range{40, 50}));
  list.give({0, 20});
  list.give({40, 50});
  list.give({100, 220});
  CHECK(list.take(230) == 0U);
}

TEST_CASE("sizes read in binary units") {
  CHECK(format_bytes(1023) == "1023 bytes");
  CHECK(format_bytes(std::size_t{3} << 29U) == "1.5 GiB");
}
