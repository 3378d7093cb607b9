#include "gpt.hpp"

#include <cmath>
#include <optional>
#include <utility>

namespace train {
namespace {

void section(sg::Queue& q, const char* name) {
  if (auto* frame = dynamic_cast<sg::Frame*>(&q)) frame->section(name);
}

}  // namespace

/// One micro-batch's way through the model and back. A temporary is freed with its last handle, so
/// the backward pass moves each saved activation into its last use.
class Gpt::Pass {
 public:
  /// With `random`, the pass trains: it applies dropout, and saves its activations.
  Pass(Gpt& model, sg::Queue& q, Ids ids, std::optional<sg::Random> random = {})
      : model_{model}, config_{model.config_}, q_{q}, ids_{std::move(ids)}, random_{random} {}

  Halves forward() {
    const Parameters& p = model_.parameters_;
    Floats residual = embed(q_, ids_, master(p.tokens), master(p.positions), dropout(0));
    // Only the end of the backward pass needs them, so this runs beside everything.
    if (random_) sorted_ids_ = sg::sort(q_, ids_);
    Halves branch;
    for (int layer = 0; layer < config_.layers; ++layer) {
      const BlockParameters& block = p.blocks[layer];
      Saved s;
      s.before_attention = norm(residual, branch, 3 * layer, block.attention_norm);
      s.qkv = linear(s.before_attention.out, block.qkv, "qkv");
      s.attended = attend(q_, config_, s.qkv, dropout(3 * layer + 1));
      branch = linear(s.attended.out, block.attention_out, "branch");
      s.before_mlp = norm(residual, branch, 3 * layer + 2, block.mlp_norm);
      s.widened = model_.linear_.forward_with_gelu(q_, s.before_mlp.out, rounded(block.up.weight),
                                                   rounded(block.up.bias));
      branch = linear(s.widened.after, block.down, "branch");
      if (random_) saved_.push_back(std::move(s));
    }
    last_ = norm(residual, branch, 3 * config_.layers, p.final_norm);
    return model_.linear_.forward(q_, last_.out, rounded(p.tokens), {}, "logits");
  }

  /// `grad` starts as that of the logits.
  void backward(Halves grad, Store store, const OnGradients& on_gradients) {
    const Parameters& p = model_.parameters_;
    const Floats& grads = model_.state_.grads;
    store_ = store;
    partials_ = make_partials(q_, p.vector_size, ids_.size());
    grad = linear_backward(grad, std::move(last_.out), p.tokens);
    grad = norm_backward(grad, last_, 3 * config_.layers, p.final_norm, &p.blocks.back().down);
    for (int layer = config_.layers - 1; layer >= 0; --layer) {
      const BlockParameters& block = p.blocks[layer];
      Saved& s = saved_[layer];
      grad = linear_backward(grad, std::move(s.widened.after), block.down.weight);
      gelu_backward(q_, grad, std::exchange(s.widened.before, {}), partials(block.up.bias));
      grad = linear_backward(grad, std::move(s.before_mlp.out), block.up.weight);
      grad = norm_backward(grad, s.before_mlp, 3 * layer + 2, block.mlp_norm, &block.attention_out);
      grad = linear_backward(grad, s.attended.out, block.attention_out.weight);
      grad = attend_backward(q_, config_, grad, std::exchange(s.qkv, {}),
                             std::exchange(s.attended, {}), dropout(3 * layer + 1));
      bias_backward(q_, grad, partials(block.qkv.bias));
      grad = linear_backward(grad, std::move(s.before_attention.out), block.qkv.weight);
      if (on_gradients) {  // A block's matrices lie together.
        on_gradients(grads.slice(block.qkv.weight.offset,
                                 block.down.weight.offset + block.down.weight.size()));
      }
      grad = norm_backward(grad, s.before_attention, 3 * layer, block.attention_norm,
                           layer > 0 ? &p.blocks[layer - 1].down : nullptr);
    }
    sum_partials(q_, std::exchange(partials_, {}), grads.slice(0, p.vector_size), store);
    embed_backward(q_, sorted_ids_, residual_grad_, dropout(0), p.tokens.in(grads),
                   p.positions.in(grads), store);
    if (on_gradients) on_gradients(grads.slice(0, p.blocks.front().qkv.weight.offset));
  }

 private:
  struct Saved {
    Normed before_attention;
    Halves qkv;
    Attended attended;
    Normed before_mlp;
    Activated widened;
  };

  Floats master(const Parameter& p) const { return p.in(model_.state_.weights); }
  Halves rounded(const Parameter& p) const { return p.in(model_.state_.rounded_weights); }
  Floats partials(const Parameter& p) const {
    return partials_.slice(p.offset / partial_columns, (p.offset + p.size()) / partial_columns);
  }
  Dropout dropout(int site) const {
    return random_ ? Dropout{config_.dropout, random_->split(site)} : Dropout{};
  }

  /// Adds `branch` to `residual`, and lets go of it.
  Normed norm(Floats& residual, Halves& branch, int site, const Affine& layer) const {
    Normed result = add_and_norm(q_, residual, std::exchange(branch, {}), dropout(site),
                                 master(layer.weight), master(layer.bias));
    residual = result.residual;
    return result;
  }

  /// `source` is the linear layer that made the branch, if there was one. Lets go of `saved`.
  Halves norm_backward(const Halves& grad, Normed& saved, int site, const Affine& layer,
                       const Affine* source) {
    const Store store = residual_grad_ ? Store::add : Store::replace;
    if (!residual_grad_) residual_grad_ = q_.empty<float>(grad.shape(), "residual gradient");
    return add_and_norm_backward(q_, grad, std::exchange(saved, {}), dropout(site),
                                 master(layer.weight), residual_grad_, store,
                                 {partials(layer.weight), partials(layer.bias),
                                  source != nullptr ? partials(source->bias) : Floats{}});
  }

  Halves linear(const Halves& in, const Affine& layer, const char* name) const {
    return model_.linear_.forward(q_, in, rounded(layer.weight), rounded(layer.bias), name);
  }

  Halves linear_backward(const Halves& grad, Halves in, const Parameter& weight) const {
    return model_.linear_.backward(q_, grad, std::move(in), rounded(weight),
                                   weight.in(model_.state_.grads), store_);
  }

  Gpt& model_;
  const Config& config_;
  sg::Queue& q_;
  Ids ids_;
  std::optional<sg::Random> random_;
  sg::Sorted<int> sorted_ids_;
  std::vector<Saved> saved_;
  Normed last_;
  Store store_ = Store::replace;
  Floats partials_;
  Floats residual_grad_;
};

Gpt::Gpt(sg::Context& gpu, const Config& config, std::uint64_t seed)
    : config_{config},
      parameters_{config},
      state_{gpu.zeros<float>({parameters_.size}, {"weights", weights_tag}),
             gpu.empty<Bf16>({parameters_.size}, {"bf16 weights", weights_tag}),
             gpu.zeros<float>({parameters_.size}, {"gradients", gradients_tag}),
             gpu.zeros<float>({parameters_.size}, {"AdamW mean", optimizer_tag}),
             gpu.zeros<float>({parameters_.size}, {"AdamW variance", optimizer_tag}),
             gpu.zeros<std::int64_t>({1}, {"AdamW updates", optimizer_tag})} {
  using Role = Parameter::Role;
  for (const Parameter& parameter : parameters_.unpadded()) {
    const Floats values = parameter.in(state_.weights);
    if (parameter.role == Role::gain) sg::fill(gpu, values, 1);
    if (parameter.is_vector()) continue;
    // Each block adds to the residual stream twice, and those additions start out small together.
    const double share = parameter.role == Role::residual_weight ? 2. * config.layers : 1.;
    sg::normal(gpu, values, sg::Random::from_seed(seed).split(parameter.offset), 0,
               static_cast<float>(0.02 / std::sqrt(share)));
  }
  sg::cast(gpu, state_.rounded_weights, state_.weights);
}

ModelState Gpt::download(sg::Context& gpu) const {
  return {gpu.download(state_.weights), gpu.download(state_.mean), gpu.download(state_.variance),
          gpu.download(state_.updates).front()};
}

void Gpt::upload(sg::Context& gpu, const ModelState& from) {
  if (!from.weights.empty()) {
    gpu.upload(state_.weights, from.weights);
    sg::cast(gpu, state_.rounded_weights, state_.weights);
  }
  if (!from.mean.empty()) gpu.upload(state_.mean, from.mean);
  if (!from.variance.empty()) gpu.upload(state_.variance, from.variance);
  sg::fill(gpu, state_.updates, from.updates);
}

Floats Gpt::backpropagate(sg::Queue& q, const Ids& batch, sg::Random random, int rank,
                          const OnGradients& on_gradients) {
  const std::int64_t micro_batches = batch.shape()[0];
  const auto losses = q.empty<float>({micro_batches, batch.shape()[2]}, "losses");
  const auto token_count = q.full<std::int64_t>({1}, losses.size(), "token count");
  for (std::int64_t m = 0; m < micro_batches; ++m) {
    Pass pass{*this, q, batch[m][0], random.split(rank * micro_batches + m)};
    section(q, "forward");
    Halves logits = pass.forward();
    cross_entropy(q, logits, batch[m][1], config_.vocabulary, token_count, losses[m], true);
    section(q, "backward");
    pass.backward(std::move(logits), m == 0 ? Store::replace : Store::add,
                  m + 1 == micro_batches ? on_gradients : OnGradients{});
  }
  return sg::sum(q, losses);
}

void Gpt::update(sg::Queue& q, const Recipe& recipe, const Floats& rate,
                 const Floats& reported_norm) {
  section(q, "update");
  adamw(q, state_, parameters_.vector_size, recipe, rate, reported_norm);
}

Floats Gpt::evaluate(sg::Queue& q, const Ids& micro_batch) {
  const auto losses = q.empty<float>({micro_batch.shape()[1]}, "losses");
  const auto token_count = q.full<std::int64_t>({1}, losses.size(), "token count");
  cross_entropy(q, predict(q, micro_batch[0]), micro_batch[1], config_.vocabulary, token_count,
                losses, false);
  return sg::sum(q, losses);
}

Halves Gpt::predict(sg::Queue& q, const Ids& ids) { return Pass{*this, q, ids}.forward(); }

}  // namespace train
