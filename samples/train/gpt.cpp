#include "gpt.hpp"

#include <cmath>
#include <optional>
#include <utility>

#include "layers/attention/with_bias.hpp"
#include "layers/hopper/layers.hpp"
#include "layers/junction.hpp"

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

  /// Returns the logits. If `hopper::classify` is to make them, it returns their input.
  Halves forward() {
    Floats residual = embed(q_, ids_, master(p_.tokens), master(p_.positions), dropout(0));
    // Only the end of the backward pass needs them, so this runs beside everything.
    if (random_) arranged_ids_ = arrange_ids(q_, ids_, config_.rows());
    Activated in;
    for (int index = 0;; ++index) {
      auto [normed, opened] = cross(q_, model_.linear_, junction(index), in.out, residual);
      residual = normed.residual;
      if (random_) saved_.push_back({in, normed, {}, {}});
      if (index == last_) return opened.out ? opened.out : normed.out;
      in = opened;
      if (!opens_attention(index)) continue;
      const Attended attended = attend(q_, config_, opened.out, attention_dropout(index));
      if (random_) saved_.back().qkv = opened.out;
      if (random_) saved_.back().attended = attended;
      in = {attended.out, {}};
    }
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
        grad = attend_backward_with_bias(q_, config_, grad, std::exchange(s.qkv, {}),
                                         std::exchange(s.attended, {}), attention_dropout(index),
                                         partials(opening(index).bias));
      }
      grad = cross_backward(q_, model_.linear_, junction(index), std::move(grad), std::move(s.in),
                            std::move(s.normed), handover, junction_grads(index, store));
      if (opens_attention(index) && on_gradients) {  // A block's matrices lie together.
        const Parameter& down = block(index).down.weight;
        on_gradients(grads.slice(block(index).qkv.weight.offset, down.offset + down.size()));
      }
    }
    sum_partials(q_, std::exchange(partials_, {}), grads.slice(0, p_.vector_size), store);
    embed_backward(q_, arranged_ids_, handover.residual_grad, dropout(0), grads_of(p_.tokens),
                   grads_of(p_.positions), store);
    if (on_gradients) on_gradients(grads.slice(0, p_.blocks.front().qkv.weight.offset));
  }

 private:
  /// Of a junction, and of the attention that it opens.
  struct Saved {
    Activated in;
    Normed normed;
    Halves qkv;
    Attended attended;
  };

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
    return partials_.slice(p.offset / partial_columns, (p.offset + p.size()) / partial_columns);
  }
  Dropout dropout(int site) const {
    return random_ ? Dropout{config_.dropout, random_->split(site)} : Dropout{};
  }
  Dropout attention_dropout(int index) const { return dropout(index / 2 * 3 + 1); }

  Gpt& model_;
  const Config& config_;
  sg::Queue& q_;
  Ids ids_;
  std::optional<sg::Random> random_;
  const Parameters& p_ = model_.parameters_;
  int last_ = 2 * config_.layers;
  bool fuses_classifier_ = random_ && hopper::takes(q_, ids_.size(), config_.rows());
  sg::Sorted<int> arranged_ids_;
  std::vector<Saved> saved_;
  Floats partials_;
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
  const float share = 1 / static_cast<float>(losses.size());
  for (std::int64_t m = 0; m < micro_batches; ++m) {
    Pass pass{*this, q, batch[m][0], random.split(rank * micro_batches + m)};
    section(q, "forward");
    const Store store = m == 0 ? Store::replace : Store::add;
    Halves top = pass.forward();
    section(q, "backward");
    top = pass.classify(top, {batch[m][1], config_.vocabulary, share, losses[m]}, store);
    pass.backward(std::move(top), store, m + 1 == micro_batches ? on_gradients : OnGradients{});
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
  const float share = 1 / static_cast<float>(losses.size());
  cross_entropy(q, predict(q, micro_batch[0]), {micro_batch[1], config_.vocabulary, share, losses},
                false);
  return sg::sum(q, losses);
}

Halves Gpt::predict(sg::Queue& q, const Ids& ids) { return Pass{*this, q, ids}.forward(); }

}  // namespace train
