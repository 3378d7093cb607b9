#include "layers/junction.hpp"

#include <utility>

#include "layers/hopper/layers.hpp"
#include "layers/narrow/junction.hpp"

namespace train {
namespace {

struct Sweeps {
  Sweep product;
  Sweep norm;
};

/// GELU's kernels end with the last tokens, and attention's with the first. See Note [Sweeps].
Sweeps sweeps_after(bool is_gelu) {
  return is_gelu ? Sweeps{Sweep::backwards, Sweep::forwards}
                 : Sweeps{Sweep::forwards, Sweep::backwards};
}

}  // namespace

Crossing cross(sg::Queue& q, Linear& linear, const Junction& junction, const Halves& in,
               const Floats& residual) {
  if (narrow::takes(junction, residual.shape()[0])) return narrow::cross(q, junction, in, residual);

  const auto& [closing, dropout, gain, bias, opening, has_gelu, sum_branch, sum_opening_grad] =
      junction;
  const Sweeps sweeps = sweeps_after(in && !has_gelu);
  Halves branch =
      in ? linear.forward(q, in, closing.weight, closing.bias, sweeps.product) : Halves{};
  if (in && sum_branch) sum_branch(q, branch);
  Crossing result{
      add_and_norm(q, residual, std::exchange(branch, {}), dropout, gain, bias, sweeps.norm), {}};
  if (has_gelu) {
    result.opened = widen(q, linear, result.normed.out, opening.weight, opening.bias);
  } else if (opening.weight) {
    result.opened.out = linear.forward(q, result.normed.out, opening.weight, opening.bias);
  }
  return result;
}

Halves cross_backward(sg::Queue& q, Linear& linear, const Junction& junction, Halves grad,
                      Activated in, Normed saved, Handover& handover, const JunctionGrads& to) {
  const Halves& opening = junction.opening.weight;
  const Halves& closing = junction.closing.weight;
  Floats& residual_grad = handover.residual_grad;
  WeightGrad of_opening{opening ? grad : Halves{}, saved.out, to.opening_weight};

  if (narrow::takes(junction, grad.shape()[0])) {
    const narrow::Gradients grads =
        narrow::cross_backward(q, junction, grad, in.saved, saved, residual_grad, to);
    residual_grad = grads.residual;
    handover.postponed.push_back(of_opening);
    const bool begins_block = junction.opening.bias && !junction.has_gelu;
    if (begins_block) narrow::weight_grads(q, std::exchange(handover.postponed, {}), to.store);
    if (closing) handover.postponed.push_back({grads.branch, in.out, to.closing_weight});
    return grads.in;
  }

  const bool goes_in_pair =
      opening && closing && hopper::pairs_well(q, opening, closing, grad.shape()[0]);
  if (!goes_in_pair) {
    if (opening) linear.weight_grad(q, of_opening, to.store);
    of_opening = {};
  }
  const Sweeps sweeps = sweeps_after(junction.has_gelu);
  if (opening) {
    grad = linear.input_grad(q, grad, opening, sweeps.product);
    if (junction.sum_opening_grad) junction.sum_opening_grad(q, grad);
  } else {
    saved.out = {};  // The classifier has overwritten it.
  }
  const Store store = residual_grad ? Store::add : Store::replace;
  if (!residual_grad) residual_grad = q.empty<float>(grad.shape(), "residual gradient");
  grad = add_and_norm_backward(q, grad, std::exchange(saved, {}), junction.dropout, junction.gain,
                               junction.bias, residual_grad, store, to.norm, sweeps.norm);
  if (!closing) return {};

  WeightGrad of_closing{grad, std::exchange(in.out, {}), to.closing_weight};
  if (goes_in_pair) {
    hopper::weight_grads(q, of_opening, of_closing, to.store);
  } else {
    linear.weight_grad(q, of_closing, to.store);
  }
  of_opening = of_closing = {};
  return in.saved ? gelu_backward(q, linear, grad, closing, in.saved, to.gelu_bias)
                  : linear.input_grad(q, grad, closing);
}

}  // namespace train
