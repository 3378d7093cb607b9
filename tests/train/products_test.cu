// The products and their epilogues, at sizes where a block takes many tiles. The whole model's
// reference would take too long there.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "layers/common.cuh"
#include "layers/hopper/layers.hpp"
#include "support/catch.hpp"

using namespace train;

namespace {

/// A few roundings to bf16, of up to 2^-9 each.
constexpr double tolerance = 0.008;

using Values = std::vector<float>;

struct Strides {
  using PlainArgument = void;

  std::int64_t outer;
  std::int64_t depth;
};

__global__ void multiply_slowly(float* out, const float* left, Strides left_strides,
                                const float* right, Strides right_strides, int depth) {
  const std::int64_t row = blockIdx.x;
  const std::int64_t column = blockIdx.y * blockDim.x + threadIdx.x;
  double sum = 0;
  for (int k = 0; k < depth; ++k) {
    sum += double{left[row * left_strides.outer + k * left_strides.depth]} *
           right[column * right_strides.outer + k * right_strides.depth];
  }
  out[row * gridDim.y * blockDim.x + column] = static_cast<float>(sum);
}

class Rig {
 public:
  Halves random(const sg::Shape& shape, float deviation = 1) {
    const auto numbers = gpu.empty<float>(shape);
    sg::normal(gpu, numbers, sg::Random::from_seed(++draws_), 0, deviation);
    auto result = gpu.empty<Bf16>(shape);
    sg::cast(gpu, result, numbers);
    return result;
  }

  Floats widened(const sg::AnyTensor& tensor) {
    if (tensor.dtype() == sg::DType::fp32) return Floats{tensor};
    auto result = gpu.empty<float>(tensor.shape());
    sg::cast(gpu, result, Halves{tensor});
    return result;
  }
  Values values(const sg::AnyTensor& tensor) { return gpu.download(widened(tensor)); }

  Values product(const sg::AnyTensor& left, Way left_way, const sg::AnyTensor& right,
                 Way right_way) {
    const auto outer = [](const auto& m, Way way) { return m.shape()[way == Way::along ? 0 : 1]; };
    const auto strides = [](const auto& m, Way way) {
      return way == Way::along ? Strides{m.shape()[1], 1} : Strides{1, m.shape()[1]};
    };
    const std::int64_t rows = outer(left, left_way);
    const std::int64_t columns = outer(right, right_way);
    const auto out = gpu.empty<float>({rows, columns});
    gpu.launch(multiply_slowly, dim3{blocks_for(rows, 1), blocks_for(columns, 64)}, 64, out,
               widened(left), strides(left, left_way), widened(right), strides(right, right_way),
               left.size() / rows);
    return gpu.download(out);
  }

  /// The largest relative error of a row, so that one wrong tile cannot hide among many.
  double error(const sg::AnyTensor& tensor, const Values& wanted) {
    const Values actual = values(tensor);
    const std::int64_t columns = tensor.shape()[1];
    double worst = 0;
    for (std::int64_t first = 0; first < std::ssize(actual); first += columns) {
      double squares = 0;
      double size = 1e-30;
      for (std::int64_t i = first; i < first + columns; ++i) {
        squares += std::pow(actual[i] - wanted[i], 2);
        size += std::pow(wanted[i], 2);
      }
      if (std::isnan(squares)) return squares;
      worst = std::max(worst, std::sqrt(squares / size));
    }
    return worst;
  }

  bool has_hopper() {
    if (hopper::resident_pairs(gpu) == 0) WARN("this card does not run Hopper's kernels");
    return hopper::resident_pairs(gpu) > 0;
  }

  sg::Context gpu;
  Linear linear;

 private:
  std::uint64_t draws_ = 0;
};

void add_bias(Values& rows, const Values& bias) {
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] += bias[i % bias.size()];
}

double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

}  // namespace

TEST_CASE_METHOD(Rig, "a linear layer's products match float64") {
  const auto [tokens, from, to] = GENERATE(
      table<int, int, int>({{128, 384, 384}, {128 * 77, 384, 1152}, {128 * 35, 768, 128}}));
  CAPTURE(tokens, from, to);
  const Halves in = random({tokens, from});
  const Halves weight = random({to, from}, 0.05F);
  const Halves bias = random({to});
  const Halves grad = random({tokens, to});
  Values wanted = product(in, Way::along, weight, Way::along);
  CHECK(error(linear.forward(gpu, in, weight, {}), wanted) < tolerance);
  add_bias(wanted, values(bias));
  CHECK(error(linear.forward(gpu, in, weight, bias, Sweep::backwards), wanted) < tolerance);
  CHECK(error(linear.input_grad(gpu, grad, weight),
              product(grad, Way::along, weight, Way::across)) < tolerance);
}

TEST_CASE_METHOD(Rig, "GELU and its gradient match float64") {
  const auto [tokens, width] =
      GENERATE(table<int, int>({{128, 384}, {192, 384}, {128 * 41, 384}, {128 * 19, 768}}));
  CAPTURE(tokens, width);
  const int wide = 4 * width;
  const Halves in = random({tokens, width});
  const Halves up = random({wide, width}, 0.05F);
  const Halves bias = random({wide});
  const Halves down = random({width, wide}, 0.05F);
  const Halves grad = random({tokens, width});

  Values out = product(in, Way::along, up, Way::along);
  add_bias(out, values(bias));
  Values in_grad = product(grad, Way::along, down, Way::across);
  Values bias_grad(wide);
  for (std::size_t i = 0; i < out.size(); ++i) {
    in_grad[i] *= static_cast<float>((gelu(out[i] + 1e-4) - gelu(out[i] - 1e-4)) / 2e-4);
    bias_grad[i % wide] += in_grad[i];
    out[i] = static_cast<float>(gelu(out[i]));
  }

  const Activated activated = widen(gpu, linear, in, up, bias);
  CHECK(error(activated.out, out) < tolerance);
  const Floats partials = make_partials(gpu, wide, tokens);
  sg::fill(gpu, partials, NAN);
  CHECK(error(gelu_backward(gpu, linear, grad, down, activated.saved, partials), in_grad) <
        tolerance);
  const auto sums = gpu.empty<float>({wide});
  sum_partials(gpu, partials, sums, Store::replace);
  CHECK(error(sums.reshape({wide / 64, 64}), bias_grad) < tolerance);
}

TEST_CASE_METHOD(Rig, "two weights' gradients in one launch match float64") {
  if (!has_hopper()) return;
  // Splits that pass the last token, a depth of one step, and no splits.
  const auto [tokens, width] = GENERATE(table<int, int>({{64 * 9, 384}, {64, 384}, {1024, 768}}));
  CAPTURE(tokens, width);
  const auto operands = [&, rows = tokens](int out, int in) {
    return WeightGrad{random({rows, out}), random({rows, in}), gpu.full<float>({out, in}, NAN)};
  };
  const WeightGrad both[] = {operands(width, width), operands(width, 4 * width)};
  for (const Store store : {Store::replace, Store::add}) {
    hopper::weight_grads(gpu, both[0], both[1], store);
    for (const auto& [grad, in, result] : both) {
      Values wanted = product(grad, Way::across, in, Way::across);
      for (float& value : wanted) value *= store == Store::add ? 2 : 1;
      CHECK(error(result, wanted) < 1e-4);
    }
  }
}

TEST_CASE_METHOD(Rig, "the fused classifier matches float64 at any size of loss") {
  if (!has_hopper()) return;
  // With the larger weights, losses go from 0 to several hundred.
  const float deviation = GENERATE(0.05F, 2.F);
  CAPTURE(deviation);
  constexpr int tokens = 128 * 35;
  constexpr int width = 384;
  constexpr int columns = 1152;
  constexpr int vocabulary = 1100;
  constexpr float share = 1.F / tokens;
  const Halves in = random({tokens, width});
  const Halves weight = random({columns, width}, deviation);
  std::vector<int> ids(tokens);
  for (int token = 0; token < tokens; ++token) ids[token] = token * 7 % vocabulary;

  Values logit_grads = product(in, Way::along, weight, Way::along);
  Values losses(tokens);
  for (int token = 0; token < tokens; ++token) {
    float* row = &logit_grads[token * columns];
    const float* top = std::max_element(row, row + vocabulary);
    if (top == row + ids[token]) ids[token] = (ids[token] + 1) % vocabulary;  // Or it has no size.
    const double log_sum =
        *top + std::log(std::accumulate(row, row + vocabulary, 0., [&](double sum, float logit) {
          return sum + std::exp(double{logit} - *top);
        }));
    losses[token] = static_cast<float>(log_sum - row[ids[token]]) * share;
    for (int id = 0; id < columns; ++id) {
      const double probability = id < vocabulary ? std::exp(row[id] - log_sum) : 0;
      row[id] = static_cast<float>(probability - (id == ids[token] ? 1 : 0)) * share;
    }
  }
  const auto exact = gpu.empty<float>({tokens, columns});
  gpu.upload(exact, logit_grads);
  const Values wanted_weight_grad = product(exact, Way::across, in, Way::across);

  const Targets targets{gpu.empty<int>({tokens}), vocabulary, share, gpu.empty<float>({tokens})};
  gpu.upload(targets.ids, ids);
  const auto weight_grad = gpu.full<float>({columns, width}, NAN);
  const Halves grad =
      hopper::classify(gpu, linear, in, weight, targets, weight_grad, Store::replace);
  CHECK(error(targets.losses.reshape({tokens, 1}), losses) < 0.001);
  CHECK(error(grad, product(exact, Way::along, weight, Way::across)) < tolerance);
  CHECK(error(weight_grad, wanted_weight_grad) < tolerance);
}
