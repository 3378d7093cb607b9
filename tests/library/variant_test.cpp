#include <random>

#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {

struct Trained {
  std::vector<float> weights;
  std::size_t reserved_bytes;
  sg::StepStats stats;
};

/// Runs 120 iterations, each on a random one of `lengths`, which are in units of 4 MiB.
Trained train_buckets(const sg::StepOptions& options, const std::vector<int>& lengths) {
  sg::Context gpu;
  const auto weights = gpu.zeros<float>({64});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  const auto noise = f.empty<float>({f.key()[0] * mebibyte});
                  sg::normal(f, noise, f.random());
                  const auto hidden = f.empty<float>(noise.shape());
                  sg::copy(f, hidden, noise);
                  f.launch(kernel::add_scaled, 1, 64, weights, hidden, sg::norm(f, hidden));
                },
                options};
  std::minstd_rand random{7};  // NOLINT(bugprone-random-generator-seed): every run must repeat it.
  for (int i = 0; i < 120; ++i) step.run(sg::Key{lengths[random() % lengths.size()]});
  step.audit();
  CHECK(step.state().iteration == 120);
  return {gpu.download(weights), gpu.memory().reserved_bytes, step.stats()};
}

}  // namespace

TEST_CASE("eight buckets in random order match eager and share one arena") {
  const std::vector lengths{1, 2, 3, 4, 5, 6, 7, 8};
  const Trained eager = train_buckets(strictly(sg::Mode::eager), lengths);
  const Trained all = train_buckets(strictly(), lengths);
  const Trained largest = train_buckets(strictly(), {8});
  WARN("eight buckets reserve " << all.reserved_bytes << ", the largest "
                                << largest.reserved_bytes);
  CHECK(all.weights == eager.weights);
  CHECK(all.reserved_bytes <= largest.reserved_bytes * 105 / 100);
  CHECK(all.stats.variants == 8);
  CHECK(all.stats.instantiations == 8);
  CHECK(all.stats.replays == 120 - 8 * 3);
  CHECK(all.stats.audits >= 8);
  CHECK(train_buckets(strictly(sg::Mode::recapture), lengths).weights == eager.weights);
}

TEST_CASE("a full cache drops the variant that ran longest ago") {
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  std::vector<std::string> warnings;
  sg::StepOptions options = unchecked(sg::Mode::replay, 0);
  options.max_variants = 2;
  collect_warnings(options, warnings);
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.launch(kernel::add, 1, 1, total, static_cast<float>(f.key()[0] * f.key()[1]));
                },
                options};
  for (const int key : {1, 2, 1, 3, 1}) step.run(sg::Key{key, 10});
  CHECK(scalar(gpu, total) == 80);
  CHECK(step.stats().captures == 3);
  CHECK(step.stats().evictions == 1);
  CHECK(warnings.empty());
  for (int i = 0; i < 30; ++i) step.run(sg::Key{i % 3, 0});
  CHECK(step.stats().variants == 2);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], mentions("max_variants"));
  CHECK_THROWS_WITH(step.run(), mentions("the key {} has no part 0"));
}

TEST_CASE("each variant needs only its own inputs") {
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  std::vector<sg::Input<float>> inputs{{gpu, {1}}, {gpu, {1}}};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.launch(kernel::add_scaled, 1, 1, total, inputs.at(f.key()[0]), nullptr);
                },
                strictly()};
  for (int i = 0; i < 12; ++i) {
    inputs[i % 2].set({static_cast<float>(i)});
    step.run(sg::Key{i % 2});
  }
  CHECK(thrown<sg::UsageError>([&] { step.run(sg::Key{1}); }).progress() == sg::Progress::none);
  inputs[0].set({100.F});
  step.verify(0, sg::Key{0});
  CHECK(scalar(gpu, total) == 166);
}
