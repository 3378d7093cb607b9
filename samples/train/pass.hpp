#pragma once

#include <optional>
#include <utility>

#include "gpt.hpp"
#include "layers/attention/with_bias.hpp"
#include "layers/hopper/layers.hpp"

namespace train {

/// One micro-batch's way through the model and back. A temporary is freed with its last handle, so
/// the backward pass moves each saved activation into its last use.
class Gpt::Pass {
 public:
  /// With `random`, the pass trains: it applies dropout, and saves its activations.
  Pass(Gpt& model, sg::Queue& q, Ids ids, std::optional<sg::Random> random = {})
      : model_{model}, config_{model.config_}, q_{q}, ids_{std::move(ids)}, random_{random} {}

  /// Returns the logits. If `hopper::classify` is to make them, it returns their input.
  Halves forward() {
    Floats residual = embed(q_, ids_, master(p_.tokens), master(p_.positions), dropout(0));
    // Only the end of the backward pass needs them, so this runs beside everything.
    if (random_) arranged_ids_ = arrange_ids(q_, ids_, config_.rows());
    Activated in;
    for (int index = 0; index <= last_; ++index) {
      in = advance(index, in, residual);
      if (is_recomputed(index - 2)) forget(index - 2);
    }
    return in.out;
  }

  /// Takes what `forward` returned, and gives its gradient.
  Halves classify(const Halves& top, const Targets& targets, Store store) {
    if (fuses_classifier_) {
      return hopper::classify(q_, model_.linear_, top, rounded(p_.tokens), targets,
                              grads_of(p_.tokens), store);
    }
    cross_entropy(q_, top, targets, true);
    return top;
  }

  void backward(Halves grad, Store store, const OnGradients& on_gradients) {
    const Floats& grads = model_.state_.grads;
    partials_ = make_partials(q_, p_.vector_size, ids_.size());
    Handover handover;
    for (int index = last_; index >= 0; --index) {
      Saved& s = saved_[index];
      if (opens_attention(index)) {
        grad = attend_backward_with_bias(q_, own_heads(), grad, std::exchange(s.qkv, {}),
                                         std::exchange(s.attended, {}), attention_dropout(index),
                                         partials(opening(index).bias));
      }
      if (is_recomputed(index - 2)) recompute(index - 2);
      grad = cross_backward(q_, model_.linear_, junction(index), std::move(grad), std::move(s.in),
                            std::move(s.normed), handover, junction_grads(index, store));
      if (opens_attention(index) && on_gradients) on_gradients(p_.buckets[1 + index / 2]);
    }
    sum_partials(q_, std::exchange(partials_, {}), grads.slice(0, p_.vector_size), store);
    embed_backward(q_, arranged_ids_, handover.residual_grad, dropout(0), grads_of(p_.tokens),
                   grads_of(p_.positions), store);
    if (on_gradients) on_gradients(p_.buckets.front());
  }

 private:
  /// Of a junction, and of the attention that it opens.
  struct Saved {
    Activated in;
    Normed normed;
    Halves qkv;
    Attended attended;
  };

  /// Crosses a junction and the attention that it opens, and returns the next junction's input.
  Activated advance(int index, const Activated& in, Floats& residual) {
    auto [normed, opened] = cross(q_, model_.linear_, junction(index), in.out, residual);
    residual = normed.residual;
    Saved saved{in, normed, {}, {}};
    if (opens_attention(index)) {
      saved.qkv = opened.out;
      saved.attended = attend(q_, own_heads(), opened.out, attention_dropout(index));
      opened.out = saved.attended.out;
    }
    if (random_) saved_[index] = std::move(saved);
    return opened.out ? opened : Activated{normed.out, {}};
  }

  /// These take a block's first junction. The last block would be needed again at once.
  bool is_recomputed(int first) const {
    return random_ && config_.recomputes && first >= 0 && opens_attention(first) &&
           first + 2 < last_;
  }
  void forget(int first) {
    saved_[first] = {{}, {saved_[first].normed.residual, {}, {}}, {}, {}};
    saved_[first + 1] = {};
    saved_[first + 2].in = {};
  }
  void recompute(int first) {
    Floats residual = saved_[first].normed.residual;
    const Activated attended = advance(first, {}, residual);
    saved_[first + 2].in = advance(first + 1, attended, residual);
  }

  // Junction 2n opens the attention of block n, and junction 2n + 1 its MLP.
  bool opens_attention(int index) const { return index % 2 == 0 && index < last_; }
  const BlockParameters& block(int index) const { return p_.blocks[index / 2]; }
  const Affine& opening(int index) const {
    return index % 2 == 0 ? block(index).qkv : block(index).up;
  }
  const Affine& closing(int index) const {
    return index % 2 == 0 ? block(index - 1).down : block(index).attention_out;
  }
  const Affine& norm(int index) const {
    if (index == last_) return p_.final_norm;
    return index % 2 == 0 ? block(index).attention_norm : block(index).mlp_norm;
  }

  Junction junction(int index) const {
    Junction result{.closing = index > 0 ? rounded(closing(index)) : LinearWeights{},
                    .dropout = dropout(index / 2 * 3 + index % 2 * 2),
                    .gain = master(norm(index).weight),
                    .bias = master(norm(index).bias),
                    .opening = index < last_ ? rounded(opening(index)) : LinearWeights{},
                    .has_gelu = index % 2 == 1};
    result.sum_branch = model_.sum_parts_;
    if (index < last_) result.sum_opening_grad = model_.sum_parts_;
    if (layout_.part() > 0) result.closing.bias = {};  // The sum of the parts has it once.
    if (index == last_ && !fuses_classifier_) result.opening.weight = rounded(p_.tokens);
    return result;
  }

  JunctionGrads junction_grads(int index, Store store) const {
    const bool closes = index > 0;
    return {.closing_weight = closes ? grads_of(closing(index).weight) : Floats{},
            .opening_weight = grads_of(index < last_ ? opening(index).weight : p_.tokens),
            .norm = {partials(norm(index).weight), partials(norm(index).bias),
                     closes ? partials(closing(index).bias) : Floats{}},
            .gelu_bias = closes && index % 2 == 0 ? partials(opening(index - 1).bias) : Floats{},
            .store = store};
  }

  Floats master(const Parameter& p) const { return p.in(model_.state_.weights); }
  Halves rounded(const Parameter& p) const { return p.in(model_.state_.rounded_weights); }
  LinearWeights rounded(const Affine& layer) const {
    return {rounded(layer.weight), rounded(layer.bias)};
  }
  Floats grads_of(const Parameter& p) const { return p.in(model_.state_.grads); }
  Floats partials(const Parameter& p) const {
    return partials_.slice(p.offset / partial_columns,
                           (p.offset + p.padded_size()) / partial_columns);
  }
  Dropout dropout(int site) const {
    return random_ ? Dropout{config_.dropout, random_->split(site)} : Dropout{};
  }
  Dropout attention_dropout(int index) const {
    Dropout result = dropout(index / 2 * 3 + 1);
    // Each part numbers its heads from 0.
    if (layout_.part() > 0) result.random = result.random.split(layout_.part());
    return result;
  }
  /// The shape that attention sees.
  Config own_heads() const {
    Config own = config_;
    own.heads /= layout_.parts;
    own.width /= layout_.parts;
    return own;
  }

  Gpt& model_;
  const Config& config_;
  sg::Queue& q_;
  Ids ids_;
  std::optional<sg::Random> random_;
  const Parameters& p_ = model_.parameters_;
  const Layout& layout_ = model_.layout_;
  int last_ = 2 * config_.layers;
  bool fuses_classifier_ = random_ && hopper::takes(q_, ids_.size(), config_.rows(), config_.width);
  sg::Sorted<int> arranged_ids_;
  std::vector<Saved> saved_ = std::vector<Saved>(last_ + 1);
  Floats partials_;
};

}  // namespace train
