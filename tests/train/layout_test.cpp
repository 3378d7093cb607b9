#include <numeric>

#include "options.hpp"
#include "peak.hpp"
#include "pieces.hpp"
#include "support/catch.hpp"

using namespace train;

namespace {

constexpr Config odd_model{2, 6, 48, 5, 1, 9, 0};

/// Each weight's number, counted from 1. Gaps hold 0.
std::vector<float> numbered(const Parameters& whole) {
  std::vector<float> numbers(whole.size);
  for (const Parameter& p : whole.all) {
    std::iota(&numbers[p.offset], &numbers[p.offset] + p.size(), static_cast<float>(p.offset + 1));
  }
  return numbers;
}

std::variant<Options, int> parsed_layout(std::vector<const char*> words) {
  words.insert(words.begin(), "train");
  return parse_options(static_cast<int>(words.size()), words.data());
}

}  // namespace

TEST_CASE("a tensor-parallel rank holds its heads' rows, and the columns that they feed") {
  const Parameters own{odd_model, {.parts = 3}};
  const Cutter cutter{odd_model, own};
  const std::vector<float> whole = numbered(cutter.whole());
  const std::vector<float> part = cutter.take(whole, 2, {0, own.size});
  const BlockParameters& ours = own.blocks[1];
  const BlockParameters& all = cutter.whole().blocks[1];
  // Row 17 is the second of its keys, and the whole model's keys begin at row 48.
  CHECK(part[ours.qkv.weight.offset + 17 * 48 + 5] == whole[all.qkv.weight.offset + 81 * 48 + 5]);
  CHECK(part[ours.qkv.bias.offset + 17] == whole[all.qkv.bias.offset + 81]);
  CHECK(part[ours.down.weight.offset + 7 * 64 + 3] ==
        whole[all.down.weight.offset + 7 * 192 + 131]);
  CHECK(part[ours.down.bias.offset + 47] == whole[all.down.bias.offset + 47]);
}

TEST_CASE("under every layout, the parts make up the model and each gradient counts once") {
  const int parts = GENERATE(1, 2, 6);
  const int replicas = GENERATE(1, 2, 5);
  CAPTURE(parts, replicas);
  const std::vector<float> whole = numbered(Parameters{odd_model});
  std::vector<float> rebuilt(whole.size());
  std::vector<float> counted(whole.size());
  for (int rank = 0; rank < parts * replicas; ++rank) {
    const Layout layout{parts, replicas, rank, true};
    const Parameters own{odd_model, layout};
    const Cutter cutter{odd_model, own};
    for (const Range bucket : own.buckets) {
      cutter.put(rebuilt, layout.part(), bucket, cutter.take(whole, layout.part(), bucket));
    }
    const std::vector<float> part = cutter.take(whole, layout.part(), {0, own.size});
    for (const Range range : counted_ranges(own, layout)) {
      for (const float number : std::span{part}.subspan(range.begin, range.size())) {
        if (number > 0) counted[static_cast<std::size_t>(number) - 1] += number;
      }
    }
    const Piece last = pieces_of(own, layout).back();
    const std::int64_t first_bucket = own.buckets.front().size();
    CHECK(last.moments.end * replicas == own.size);
    CHECK((last.weights.end - first_bucket) * replicas == own.size - first_bucket);
  }
  CHECK((rebuilt == whole));
  CHECK((counted == whole));
}

TEST_CASE("neighbouring ranks are tensor-parallel, and the rest divide the data") {
  const auto parsed = parsed_layout({"--fake-world=6", "--fake-rank=3", "--tensor-parallel=2",
                                     "--zero=1", "--batch=5", "--profile-ranks=0"});
  const Options& options = std::get<Options>(parsed);
  CHECK(options.layout.ranks_of_replica() == std::vector{2, 3});
  CHECK(options.layout.ranks_of_part() == std::vector{1, 3, 5});
  CHECK(options.layout.shards);
  CHECK(options.sequences_per_step() == 15);
  CHECK(options.profile_ranks.empty());
  CHECK_FALSE(std::get<Options>(parsed_layout({"--zero=1"})).layout.is_spread());
  CHECK(std::get<int>(parsed_layout({"--tensor-parallel=2"})) == 2);
  CHECK(std::get<int>(parsed_layout({"--zero=2"})) == 2);
}

TEST_CASE("a shape that cannot be trained is refused with its cause") {
  CHECK_NOTHROW(require_valid(odd_model, 3));
  CHECK_THROWS_WITH(require_valid(odd_model, 4), mentions("cannot share 6 heads"));
  CHECK_THROWS_WITH(require_valid({1, 5, 48}), mentions("5 heads do not divide"));
  CHECK_THROWS_WITH(require_valid({1, 4, 48}), mentions("12 numbers each"));
  CHECK_THROWS_WITH(require_valid({1, 1, 256}), mentions("up to 128"));
  CHECK_THROWS_WITH(require_valid({1, 128, 16384}), mentions("limit of 8192"));
}

TEST_CASE("the presets have the sizes of GPT-2's published models") {
  const auto count = [](const char* name) {
    const Config config = preset_named(name).config;
    return Parameters{config}.count() - std::int64_t{config.rows() - 50257} * config.width;
  };
  CHECK(count("gpt2") == 124'439'808);
  CHECK(count("gpt2-medium") == 354'823'168);
  CHECK(count("gpt2-large") == 774'030'080);
  CHECK(count("gpt2-xl") == 1'557'611'200);
}

TEST_CASE("the share of the peak counts a token's products, on a card that is known") {
  // Six for each weight of a product, and 12 x layers x width x context for attention.
  CHECK(preset_named("gpt2").config.flops_per_token() ==
        6. * (84'934'656 + 50257 * 768) + 12. * 12 * 768 * 1024);
  CHECK(peak_tflops_of("NVIDIA H100 80GB HBM3") == 989);
  CHECK(peak_tflops_of("NVIDIA H100 PCIe") == 756);
  CHECK(peak_tflops_of("NVIDIA A100-SXM4-40GB") == 312);
  CHECK_FALSE(peak_tflops_of("NVIDIA RTX A1000"));
  CHECK_FALSE(peak_tflops_of("NVIDIA A100-SXM4-40GB MIG 1g.5gb"));
}
