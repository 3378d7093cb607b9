#include "train/reference.hpp"

#include "support/catch.hpp"

TEST_CASE("the float64 reference agrees with finite differences") {
  const train::Config config{
      .layers = 2, .heads = 2, .width = 8, .context = 4, .batch = 2, .vocabulary = 5};
  const std::vector ids{0, 3, 3, 1, 4, 2, 0, 0};
  const std::vector targets{3, 3, 1, 4, 2, 0, 0, 1};
  const reference::Mask mask = [](int site, int group, int index) {
    return (site + group + index) % 5 == 0 ? 0 : 1.25;
  };
  const auto loss_of = [&](reference::Weights& weights) {
    return reference::add_gradients(config, weights, ids, targets, 0.125, mask);
  };
  reference::Weights weights = reference::random_weights(config, 1);
  loss_of(weights);
  for (const auto& [name, matrix] : weights) {
    for (const int index : {0, 5}) {
      constexpr double step = 1e-6;
      reference::Weights moved = weights;
      moved[name].values[index] += step;
      const double above = loss_of(moved);
      moved[name].values[index] -= 2 * step;
      CAPTURE(name, index);
      CHECK(matrix.grads[index] == Approx((above - loss_of(moved)) / (2 * step)).margin(1e-8));
    }
  }
}
