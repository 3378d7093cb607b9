#include "train/tape.hpp"

namespace reference {
namespace {

/// Calls `visit(i, j)` for each element i of `a` and the element j of `b` that meets it.
template <class Visit>
void pair_up(const Matrix& a, const Matrix& b, const Visit& visit) {
  for (int r = 0; r < a.rows; ++r) {
    for (int c = 0; c < a.columns; ++c)
      visit(r * a.columns + c, r % b.rows * b.columns + c % b.columns);
  }
}

template <class Visit>
void each_term(const Matrix& a, const Matrix& b, const Visit& visit) {
  for (int r = 0; r < a.rows; ++r) {
    for (int c = 0; c < b.rows; ++c) {
      for (int k = 0; k < a.columns; ++k)
        visit(r * b.rows + c, r * a.columns + k, c * a.columns + k);
    }
  }
}

}  // namespace

Tape::Node Tape::blank(int rows, int columns) {
  const std::vector<double> zeros(static_cast<std::size_t>(rows) * columns);
  return &nodes_.emplace_back(Matrix{rows, columns, zeros, zeros});
}

Tape::Node Tape::constant(int rows, int columns, const std::function<double(int, int)>& value) {
  Node out = blank(rows, columns);
  for (int i = 0; i < rows * columns; ++i) out->values[i] = value(i / columns, i % columns);
  return out;
}

Tape::Node Tape::dot(Node a, Node b) {
  Node out = blank(a->rows, b->rows);
  each_term(*a, *b, [=](int o, int i, int j) { out->values[o] += a->values[i] * b->values[j]; });
  steps_back_.emplace_back([=] {
    each_term(*a, *b, [=](int o, int i, int j) {
      a->grads[i] += out->grads[o] * b->values[j];
      b->grads[j] += out->grads[o] * a->values[i];
    });
  });
  return out;
}

Tape::Node Tape::add(Node a, Node b) {
  Node out = blank(a->rows, a->columns);
  pair_up(*a, *b, [=](int i, int j) { out->values[i] = a->values[i] + b->values[j]; });
  steps_back_.emplace_back([=] {
    pair_up(*a, *b, [=](int i, int j) {
      a->grads[i] += out->grads[i];
      b->grads[j] += out->grads[i];
    });
  });
  return out;
}

Tape::Node Tape::multiply(Node a, Node b) {
  Node out = blank(a->rows, a->columns);
  pair_up(*a, *b, [=](int i, int j) { out->values[i] = a->values[i] * b->values[j]; });
  steps_back_.emplace_back([=] {
    pair_up(*a, *b, [=](int i, int j) {
      a->grads[i] += out->grads[i] * b->values[j];
      b->grads[j] += out->grads[i] * a->values[i];
    });
  });
  return out;
}

Tape::Node Tape::map(Node a, const std::function<double(double)>& f,
                     const std::function<double(double)>& slope) {
  Node out =
      constant(a->rows, a->columns, [&](int r, int c) { return f(a->values[r * a->columns + c]); });
  steps_back_.emplace_back([=] {
    for (std::size_t i = 0; i < a->values.size(); ++i)
      a->grads[i] += out->grads[i] * slope(a->values[i]);
  });
  return out;
}

Tape::Node Tape::gather(Node a, int rows, int columns, const std::function<int(int, int)>& index) {
  std::vector<int> sources;
  Node out = constant(rows, columns,
                      [&](int r, int c) { return a->values[sources.emplace_back(index(r, c))]; });
  steps_back_.emplace_back([a, out, sources = std::move(sources)] {
    for (std::size_t i = 0; i < sources.size(); ++i) a->grads[sources[i]] += out->grads[i];
  });
  return out;
}

void Tape::differentiate(Node result) {
  result->grads.at(0) = 1;
  for (auto step = steps_back_.rbegin(); step != steps_back_.rend(); ++step) (*step)();
}

}  // namespace reference
