#include "train/reference.hpp"

#include <cmath>
#include <numbers>
#include <random>

namespace reference {
namespace {

using Node = Tape::Node;

class Model : public Tape {
 public:
  Model(const train::Config& config, Weights& weights, const Mask& mask, int sequence)
      : config_{config}, weights_{weights}, mask_{mask}, sequence_{sequence} {}

  Node loss(std::span<const int> ids, std::span<const int> targets, double scale) {
    const int length = config_.context;
    const int width = config_.width;
    Node table = weight("wte.weight");
    Node x = gather(table, length, width, [&](int t, int c) { return ids[t] * width + c; });
    x = drop(add(x, weight("wpe.weight")), 0);
    for (int layer = 0; layer < config_.layers; ++layer) {
      const std::string h = "h." + std::to_string(layer);
      Node mixed = attention(linear(norm(x, h + ".ln_1"), h + ".attn.c_attn"), 3 * layer + 1);
      x = add(x, drop(linear(mixed, h + ".attn.c_proj"), 3 * layer + 2));
      Node hidden = gelu(linear(norm(x, h + ".ln_2"), h + ".mlp.c_fc"));
      x = add(x, drop(linear(hidden, h + ".mlp.c_proj"), 3 * layer + 3));
    }
    Node odds = exp(columns(dot(norm(x, "ln_f"), table), 0, config_.vocabulary));
    Node right = gather(shares(odds), 1, length,
                        [&](int, int t) { return t * config_.vocabulary + targets[t]; });
    return row_sums(
        map(right, [](double p) { return std::log(p); }, [](double p) { return 1 / p; }), -scale);
  }

 private:
  Node weight(const std::string& name) { return &weights_.at(name); }
  Node number(double value) {
    return constant(1, 1, [=](int, int) { return value; });
  }
  Node row_sums(Node a, double factor) {
    return dot(a, constant(1, a->columns, [=](int, int) { return factor; }));
  }
  Node columns(Node a, int first, int count) {
    return gather(a, a->rows, count, [&](int r, int c) { return r * a->columns + first + c; });
  }
  Node power(Node a, double p) {
    return map(
        a, [=](double x) { return std::pow(x, p); },
        [=](double x) { return p * std::pow(x, p - 1); });
  }
  Node exp(Node a) {
    const auto f = [](double x) { return std::exp(x); };
    return map(a, f, f);
  }
  Node shares(Node a) { return multiply(a, power(row_sums(a, 1), -1)); }

  Node drop(Node a, int site) {
    return multiply(a, constant(a->rows, a->columns, [&](int t, int c) {
                      return mask_(site, 0, (sequence_ * a->rows + t) * a->columns + c);
                    }));
  }

  Node linear(Node a, const std::string& name) {
    return add(dot(a, weight(name + ".weight")), weight(name + ".bias"));
  }

  Node norm(Node a, const std::string& name) {
    Node centred = add(a, row_sums(a, -1. / a->columns));
    Node variance = row_sums(multiply(centred, centred), 1. / a->columns);
    Node unit = multiply(centred, power(add(variance, number(1e-5)), -0.5));
    return add(multiply(unit, weight(name + ".weight")), weight(name + ".bias"));
  }

  Node gelu(Node a) {
    Node inner = multiply(add(a, multiply(power(a, 3), number(0.044715))),
                          number(std::sqrt(2 / std::numbers::pi)));
    Node gate = map(
        inner, [](double x) { return std::tanh(x); },
        [](double x) { return std::pow(std::cosh(x), -2); });
    return multiply(multiply(a, number(0.5)), add(gate, number(1)));
  }

  Node attention(Node qkv, int site) {
    const int length = config_.context;
    const int width = config_.width;
    const int size = width / config_.heads;
    Node causal = constant(length, length, [](int query, int key) { return key <= query ? 1 : 0; });
    Node out = constant(length, width, [](int, int) { return 0; });
    for (int head = 0; head < config_.heads; ++head) {
      Node scores = dot(columns(qkv, head * size, size), columns(qkv, width + head * size, size));
      Node odds = multiply(exp(multiply(scores, number(1 / std::sqrt(size)))), causal);
      Node kept =
          multiply(shares(odds), constant(length, length, [&](int query, int key) {
                     return mask_(site, sequence_ * config_.heads + head, query * length + key);
                   }));
      Node values = gather(qkv, size, length,
                           [&](int c, int t) { return (3 * t + 2) * width + head * size + c; });
      Node spread =
          constant(width, size, [&](int to, int c) { return to == head * size + c ? 1 : 0; });
      out = add(out, dot(dot(kept, values), spread));
    }
    return out;
  }

  const train::Config& config_;
  Weights& weights_;
  const Mask& mask_;
  int sequence_;
};

}  // namespace

Weights random_weights(const train::Config& config, unsigned seed) {
  std::mt19937 random{seed};
  Weights weights;
  const auto add = [&](const std::string& name, int rows, int columns, float mean, double spread) {
    Matrix& matrix = weights[name] = {rows, columns};
    std::normal_distribution<float> draw{mean, static_cast<float>(spread)};
    for (int i = 0; i < rows * columns; ++i) matrix.values.push_back(draw(random));
    matrix.grads.resize(matrix.values.size());
  };
  const auto affine = [&](const std::string& name, int out, int in) {
    const bool is_norm = in == 0;
    is_norm ? add(name + ".weight", 1, out, 1, 0.2)
            : add(name + ".weight", out, in, 0, 1 / std::sqrt(in));
    add(name + ".bias", 1, out, 0, 0.1);
  };
  const int width = config.width;
  add("wte.weight", config.rows(), width, 0, 1 / std::sqrt(width));
  add("wpe.weight", config.context, width, 0, 1 / std::sqrt(width));
  for (int layer = 0; layer < config.layers; ++layer) {
    const std::string h = "h." + std::to_string(layer);
    affine(h + ".ln_1", width, 0);
    affine(h + ".attn.c_attn", 3 * width, width);
    affine(h + ".attn.c_proj", width, width);
    affine(h + ".ln_2", width, 0);
    affine(h + ".mlp.c_fc", 4 * width, width);
    affine(h + ".mlp.c_proj", width, 4 * width);
  }
  affine("ln_f", width, 0);
  return weights;
}

double add_gradients(const train::Config& config, Weights& weights, std::span<const int> ids,
                     std::span<const int> targets, double scale, const Mask& mask) {
  double total = 0;
  for (int sequence = 0; sequence < config.batch; ++sequence) {
    Model model{config, weights, mask, sequence};
    const std::size_t first = static_cast<std::size_t>(sequence) * config.context;
    Node loss = model.loss(ids.subspan(first), targets.subspan(first), scale);
    model.differentiate(loss);
    total += loss->values[0];
  }
  return total;
}

}  // namespace reference
