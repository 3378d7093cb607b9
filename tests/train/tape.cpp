#include "train/tape.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <thread>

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

/// Calls `visit(row)` for each of `rows`, on all cores if that is worth starting threads for.
template <class Visit>
void each_row(int rows, std::int64_t terms, const Visit& visit) {
  const int cores = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  const int shares = terms < 4'000'000 ? 1 : cores;
  const auto take_share = [&](int share) {
    for (int row = rows * share / shares; row < rows * (share + 1) / shares; ++row) visit(row);
  };
  std::vector<std::jthread> others;
  for (int share = 1; share < shares; ++share) others.emplace_back(take_share, share);
  take_share(0);
}

void add_scaled(double* to, double factor, const double* from, int count) {
  for (int i = 0; i < count; ++i) to[i] += factor * from[i];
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
  const int depth = a->columns;
  const std::int64_t terms = std::ssize(out->values) * depth;
  each_row(a->rows, terms, [=](int r) {
    const double* left = &a->values[r * depth];
    for (int c = 0; c < b->rows; ++c) {
      out->values[r * b->rows + c] =
          std::inner_product(left, left + depth, &b->values[c * depth], 0.);
    }
  });
  steps_back_.emplace_back([=] {
    const auto grad = [=](int r, int c) { return out->grads[r * b->rows + c]; };
    each_row(a->rows, terms, [=](int r) {
      for (int c = 0; c < b->rows; ++c) {
        add_scaled(&a->grads[r * depth], grad(r, c), &b->values[c * depth], depth);
      }
    });
    each_row(b->rows, terms, [=](int c) {
      for (int r = 0; r < a->rows; ++r) {
        add_scaled(&b->grads[c * depth], grad(r, c), &a->values[r * depth], depth);
      }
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
