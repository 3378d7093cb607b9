#include <algorithm>
#include <cmath>
#include <random>

#include "gpt.hpp"
#include "layers/common.cuh"
#include "support/catch.hpp"
#include "train/reference.hpp"

using namespace train;

namespace {

/// bf16 rounds each operand by up to 2^-9, and the errors of a dozen products add up.
constexpr double gradient_tolerance = 0.03;
constexpr double loss_tolerance = 0.002;
constexpr int micro_batches = 2;

__global__ void write_mask(float* factors, unsigned count, Dropout dropout, int group) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  factors[index] = DropoutMask{dropout, static_cast<std::uint64_t>(group)}.factor(index);
}

/// The masks that the model draws from `random`, read from the device as they are asked for.
reference::Mask masks_of(sg::Context& gpu, const Config& config, sg::Random random) {
  using Cache = std::map<std::pair<int, int>, std::vector<float>>;
  return [&, random, cache = std::make_shared<Cache>()](int site, int group, int index) {
    std::vector<float>& mask = (*cache)[{site, group}];
    if (mask.empty()) {
      const auto factors = gpu.empty<float>({config.tokens(), config.width + config.context});
      gpu.launch(write_mask, blocks_for(factors.size(), 64), 64, factors, factors.size(),
                 Dropout{config.dropout, random.split(site)}, group);
      mask = gpu.download(factors);
      const auto dropped = static_cast<double>(std::ranges::count(mask, 0.F));
      CHECK(dropped / static_cast<double>(mask.size()) == Approx(config.dropout).margin(0.02));
    }
    return mask.at(index);
  };
}

double relative_error(const float* actual, const double* wanted, std::int64_t count) {
  double error = 0;
  double size = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    error += std::pow(actual[i] - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return std::sqrt(error / size);
}

void load(sg::Context& gpu, const Gpt& model, const reference::Weights& weights) {
  for (const Parameter& parameter : model.parameters().all) {
    const std::vector<double>& values = weights.at(parameter.name).values;
    gpu.upload(parameter.in(model.state().weights),
               std::vector<float>(values.begin(), values.end()));
  }
  sg::cast(gpu, model.state().rounded_weights, model.state().weights);
}

}  // namespace

TEST_CASE("the loss and every gradient of a replayed step match the float64 reference") {
  // Between them: each width, both head sizes, several attention tiles, both classifier shapes,
  // and at each width the fused kernels and the plain ones. The last six fill no tile, chunk or
  // warp, or give Hopper's kernels other widths and depths than the presets do.
  const Config config =
      GENERATE(Config{2, 4, 128, 64, 3, 65, 0}, Config{2, 4, 128, 128, 2, 65, .2F},
               Config{1, 6, 384, 192, 1, 4200, .1F}, Config{1, 12, 768, 64, 1, 128, 0},
               Config{1, 2, 128, 256, 17, 30, 0}, Config{1, 6, 384, 64, 4, 700, .1F},
               Config{1, 4, 128, 64, 1, 200, 0}, Config{1, 12, 768, 128, 1, 384, 0},
               Config{3, 3, 72, 37, 3, 300, .1F, true}, Config{1, 2, 256, 70, 1, 50, 0},
               Config{1, 5, 320, 256, 1, 384, .1F}, Config{1, 1, 64, 128, 1, 384, 0},
               Config{1, 25, 1600, 9, 1, 65, 0}, Config{1, 3, 96, 64, 2, 65, 0});
  CAPTURE(config.width, config.context, config.dropout);
  const int tokens = config.tokens();
  std::mt19937 random{static_cast<unsigned>(tokens)};
  std::vector<int> ids(micro_batches * 2 * tokens);
  for (int& id : ids) id = random() % 3 == 0 ? 7 : static_cast<int>(random() % config.vocabulary);
  reference::Weights weights = reference::random_weights(config, 1);
  // With a gain of zero, a norm's output does not give back its input.
  if (config.batch == 4) weights.at("h.0.ln_2.weight").values[5] = 0;

  sg::Context gpu;
  Gpt model{gpu, config, 1};
  load(gpu, model, weights);
  const auto batch = gpu.empty<int>({micro_batches, 2, tokens});
  gpu.upload(batch, ids);
  const sg::Random numbers = sg::Random::from_seed(3);
  sg::Output<float> loss{gpu};
  sg::Step step{gpu, [&](sg::Frame& f) {
                  sg::copy(f, loss.tensor(), model.backpropagate(f, batch, numbers));
                }};
  for (int i = 0; i < 5; ++i) {
    sg::fill(gpu, model.state().grads, NAN);
    step.run();
  }

  double wanted_loss = 0;
  for (int m = 0; m < micro_batches; ++m) {
    const auto micro_batch = std::span{ids}.subspan(m * 2 * tokens);
    wanted_loss += reference::add_gradients(
        config, weights, micro_batch, micro_batch.subspan(tokens), 1. / (micro_batches * tokens),
        masks_of(gpu, config, numbers.split(m)));
  }
  const double loss_error = std::abs(loss.latest().value / wanted_loss - 1);
  CHECK(loss_error < loss_tolerance);

  const std::vector<float> grads = gpu.download(model.state().grads);
  CHECK(std::ranges::all_of(grads, [](float grad) { return std::isfinite(grad); }));
  double worst = 0;
  REQUIRE(model.parameters().all.size() == weights.size());
  for (const Parameter& parameter : model.parameters().all) {
    // Queries, keys and values are judged apart, so that a large one cannot hide a small one.
    const int parts = parameter.name.ends_with("c_attn.weight") ? 3 : 1;
    const std::int64_t size = parameter.size() / parts;
    for (int part = 0; part < parts; ++part) {
      const double error = relative_error(&grads[parameter.offset + part * size],
                                          &weights.at(parameter.name).grads[part * size], size);
      CAPTURE(parameter.name, part);
      CHECK(error < gradient_tolerance);
      worst = std::max(worst, error);
    }
  }
  WARN("loss error " << loss_error << ", worst gradient error " << worst);
}

TEST_CASE("recomputing activations changes no bit of a gradient, and needs less memory") {
  Config config = GENERATE(Config{6, 4, 128, 64, 12, 65, .1F}, Config{6, 6, 384, 256, 4, 384, .1F},
                           Config{6, 3, 72, 37, 30, 300, 0});
  CAPTURE(config.width);
  const auto run = [&] {
    sg::Context gpu;
    Gpt model{gpu, config, 1};
    const auto batch = gpu.empty<int>({1, 2, config.tokens()});
    std::vector<int> ids(batch.size());
    std::ranges::generate(ids, [&, n = 0]() mutable { return n++ * 7 % config.vocabulary; });
    gpu.upload(batch, ids);
    sg::StepOptions options;
    options.reordering.enabled = true;
    sg::Step step{gpu, [&](sg::Frame& f) { model.backpropagate(f, batch, f.random()); }, options};
    for (int i = 0; i < 5; ++i) step.run();
    return std::pair{gpu.download(model.state().grads),
                     gpu.memory().live_peak_bytes - gpu.memory().lasting_bytes};
  };
  const auto [kept_grads, kept_bytes] = run();
  config.recomputes = true;
  const auto [grads, bytes] = run();
  CHECK((grads == kept_grads));
  CHECK(bytes < kept_bytes * 2 / 3);
}

TEST_CASE("the update matches clipped AdamW in float64") {
  const Recipe recipe = GENERATE(
      Recipe{},
      Recipe{.beta1 = .5F, .beta2 = .9F, .weight_decay = 2, .clip_norm = 0, .epsilon = 1e-3F});
  const double beta1 = recipe.beta1;
  const double beta2 = recipe.beta2;
  sg::Context gpu;
  Gpt model{gpu, {1, 4, 128, 64, 1, 65, 0}, 1};
  const OptimizerState& state = model.state();
  const std::vector<float> start = gpu.download(state.weights);
  std::vector<double> weights{start.begin(), start.end()};
  std::vector<double> mean(weights.size());
  std::vector<double> variance(weights.size());
  sg::Value<float> rate{gpu};
  sg::Step step{gpu, [&](sg::Frame& f) { model.update(f, recipe, rate.tensor()); }};
  step.restore({1000, 0});  // The bias correction counts updates, not iterations.

  for (int t = 1; t <= 8; ++t) {
    sg::normal(gpu, state.grads, sg::Random::from_seed(t), 0, t % 2 == 0 ? 1 : 1e-3F);
    const double step_rate = 0.01 * t;
    rate.set(static_cast<float>(step_rate));
    step.run();
    const std::vector<float> grads = gpu.download(state.grads);
    double squares = 0;
    for (const double grad : grads) squares += grad * grad;
    for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
      const double grad =
          grads[i] * (recipe.clip_norm > 0 ? std::min(1., 1 / std::sqrt(squares)) : 1);
      mean[i] = beta1 * mean[i] + (1 - beta1) * grad;
      variance[i] = beta2 * variance[i] + (1 - beta2) * grad * grad;
      if (i >= model.parameters().vector_size) weights[i] *= 1 - recipe.weight_decay * step_rate;
      weights[i] -= step_rate * mean[i] / (1 - std::pow(beta1, t)) /
                    (std::sqrt(variance[i] / (1 - std::pow(beta2, t))) + recipe.epsilon);
    }
  }
  CHECK(gpu.download(state.updates).front() == 8);
  const std::vector<float> actual = gpu.download(state.weights);
  CHECK(relative_error(actual.data(), weights.data(), std::ssize(weights)) < 1e-4);
  CHECK(static_cast<float>(gpu.download(state.rounded_weights)[99]) ==
        Approx(actual[99]).epsilon(0.004));
}
