#include <algorithm>

#include "batches.hpp"
#include "data/permutation.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "train/token_files.hpp"

using namespace train;

namespace {

/// Each id is its position. With a context of 4, an epoch has 25 sequences.
struct CountingShards : ScratchFolder {
  CountingShards() {
    write("train_0.bin", counting_ids(0, 41));
    write("train_1.bin", counting_ids(41, 1));
    write("train_2.bin", counting_ids(42, 62));
    write("val.bin", counting_ids(104, 20));
  }
};

struct Division {
  int batch;
  int micro_batches;
  int ranks;
};

/// Where each sequence of these steps starts, in the order of steps and then of ranks.
std::vector<int> sequence_starts(const Corpus& corpus, Division division, int first_step, int steps,
                                 std::uint64_t seed = 1) {
  const Config config{.context = 4, .batch = division.batch};
  std::vector<int> starts;
  for (int step = first_step; step < first_step + steps; ++step) {
    for (int rank = 0; rank < division.ranks; ++rank) {
      Batches batches{corpus, config, division.micro_batches, seed, 1, rank, division.ranks};
      for (auto ids = batches.training(step); !ids.empty();
           ids = ids.subspan(2 * config.tokens())) {
        for (int i = 0; i < config.tokens(); ++i) {
          if (i % 4 == 0) starts.push_back(ids[i]);
          REQUIRE(ids[i] == starts.back() + i % 4);
          REQUIRE(ids[i + config.tokens()] == ids[i] + 1);
        }
      }
    }
  }
  return starts;
}

}  // namespace

TEST_CASE("a permutation of any size gives each number once") {
  for (const std::uint64_t size : {1, 2, 3, 4, 5, 15, 16, 17, 255, 256, 1000, 4097}) {
    const Permutation shuffle{size, 3, 0};
    std::vector<int> counts(size);
    for (std::uint64_t i = 0; i < size; ++i) ++counts.at(shuffle(i));
    CHECK(std::ranges::count(counts, 1) == std::ssize(counts));
  }
}

TEST_CASE("the start of an epoch comes evenly from all of a huge corpus") {
  constexpr std::uint64_t size = 15'000'000'000;
  const Permutation shuffle{size, 1, 0};
  std::vector<int> tenths(10);
  for (std::uint64_t i = 0; i < 10000; ++i) ++tenths.at(shuffle(i) / (size / 10));
  // Four standard deviations.
  for (const int count : tenths) CHECK(std::abs(count - 1000) < 120);
}

TEST_CASE("the shuffle that checkpoints rely on does not change") {
  const Permutation shuffle{1'000'003, 42, 2};
  CHECK(std::vector{shuffle(0), shuffle(1), shuffle(1'000'002)} ==
        std::vector<std::uint64_t>{81225, 245495, 359455});
}

TEST_CASE("an epoch has each training sequence once and the next has another order") {
  const CountingShards at;
  const Corpus corpus{at / ""};
  // Steps of 6 straddle the ends of epochs.
  const std::vector<int> starts = sequence_starts(corpus, {6, 1, 1}, 0, 13);
  std::vector<int> every;
  for (int start = 0; start < 100; start += 4) every.push_back(start);
  const auto epoch = [&](int number) { return std::span{starts}.subspan(25 * number, 25); };
  for (const int number : {0, 1, 2}) CHECK(std::ranges::is_permutation(epoch(number), every));
  CHECK(!std::ranges::is_sorted(epoch(0)));
  CHECK(!std::ranges::equal(epoch(0), epoch(1)));
  CHECK(starts != sequence_starts(corpus, {6, 1, 1}, 0, 13, 2));

  Batches batches{corpus, {.context = 4, .batch = 3}, 1, 1, 100};
  REQUIRE(batches.validation_count() == 2);
  CHECK(batches.validation(0).front() == 104);
  CHECK(batches.validation(1).back() == 123);
}

TEST_CASE("epochs give a step the same sequences under any layout") {
  const CountingShards at;
  const Corpus corpus{at / ""};
  const std::vector<int> wanted = sequence_starts(corpus, {12, 1, 1}, 5, 3);
  for (const Division division : {Division{3, 4, 1}, {3, 1, 4}, {2, 2, 3}}) {
    CHECK(sequence_starts(corpus, division, 5, 3) == wanted);
  }
  // The place in the epochs is the step times the sequences in a step.
  CHECK(sequence_starts(corpus, {4, 1, 1}, 15, 9) == wanted);
  CHECK_THROWS_AS((Batches{corpus, {.context = 4, .batch = 1}, 1, 1, 1, 1}), std::logic_error);
}
