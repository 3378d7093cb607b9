// Reverse-mode differentiation of float64 matrices, for the reference model. It shares no code and
// no derivation with the kernels: layers are composed from these few operations.
#pragma once

#include <deque>
#include <functional>
#include <vector>

namespace reference {

struct Matrix {
  int rows = 0;
  int columns = 0;
  std::vector<double> values{};
  std::vector<double> grads{};
};

/// Results live as long as the tape.
class Tape {
 public:
  using Node = Matrix*;

  Node constant(int rows, int columns, const std::function<double(int, int)>& value);
  /// `a` times the transpose of `b`.
  Node dot(Node a, Node b);
  /// An operand with one row or one column is repeated to fit `a`.
  Node add(Node a, Node b);
  Node multiply(Node a, Node b);
  /// `f` on each element; `slope` is its derivative.
  Node map(Node a, const std::function<double(double)>& f,
           const std::function<double(double)>& slope);
  /// Element (r, c) of the result is element `index(r, c)` of `a`, counted row by row.
  Node gather(Node a, int rows, int columns, const std::function<int(int, int)>& index);

  /// Adds the gradient of `result`, which has one element, to every node's `grads`.
  void differentiate(Node result);

 private:
  Node blank(int rows, int columns);

  std::deque<Matrix> nodes_;
  std::vector<std::function<void()>> steps_back_;
};

}  // namespace reference
