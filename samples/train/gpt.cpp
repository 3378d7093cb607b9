#include "gpt.hpp"

#include <cmath>
#include <utility>

#include "pass.hpp"

namespace train {

void section(sg::Queue& q, const char* name) {
  if (auto* frame = dynamic_cast<sg::Frame*>(&q)) frame->section(name);
}

Gpt::Gpt(sg::Context& gpu, const Config& config, std::uint64_t seed, const Layout& layout,
         SumParts sum_parts)
    : config_{config},
      seed_{seed},
      layout_{layout},
      sum_parts_{std::move(sum_parts)},
      state_{gpu.zeros<float>({pieces_.back().weights.end}, {"weights", weights_tag}),
             gpu.empty<Bf16>({parameters_.size}, {"bf16 weights", weights_tag}),
             gpu.zeros<float>({parameters_.size}, {"gradients", gradients_tag}),
             gpu.zeros<float>({pieces_.back().moments.end}, {"AdamW mean", optimizer_tag}),
             gpu.zeros<float>({pieces_.back().moments.end}, {"AdamW variance", optimizer_tag}),
             gpu.zeros<std::int64_t>({1}, {"AdamW updates", optimizer_tag})} {
  if (layout.is_spread()) return;
  for (const Parameter& parameter : parameters_.unpadded()) {
    draw(gpu, parameter, parameter.in(state_.weights));
  }
  sg::cast(gpu, state_.rounded_weights, state_.weights);
}

void Gpt::draw(sg::Queue& q, const Parameter& parameter, const Floats& values) const {
  using Role = Parameter::Role;
  if (parameter.role == Role::gain) sg::fill(q, values, 1);
  if (parameter.is_vector()) return;
  // Each block adds to the residual stream twice, and those additions start out small together.
  const double share = parameter.role == Role::residual_weight ? 2. * config_.layers : 1.;
  sg::normal(q, values, sg::Random::from_seed(seed_).split(parameter.offset), 0,
             static_cast<float>(0.02 / std::sqrt(share)));
}

std::size_t Gpt::optimizer_bytes() const {
  return state_.mean.bytes() + state_.variance.bytes() + state_.weights.bytes() -
         parameters_.buckets.front().in(state_.weights).bytes();
}

void Gpt::zero_gaps(sg::Queue& q) const {
  std::int64_t end = parameters_.vector_size;
  const auto zero_until = [&](std::int64_t next) {
    if (next > end) sg::fill(q, state_.grads.slice(end, next), 0);
  };
  for (const Parameter& parameter : parameters_.all) {
    if (parameter.is_vector()) continue;
    zero_until(parameter.offset);
    end = parameter.offset + parameter.size();
  }
  zero_until(parameters_.size);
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

Floats Gpt::backpropagate(sg::Queue& q, const Ids& batch, sg::Random random,
                          const OnGradients& on_gradients) {
  const std::int64_t micro_batches = batch.shape()[0];
  const auto losses = q.empty<float>({micro_batches, batch.shape()[2]}, "losses");
  const float share = 1 / static_cast<float>(losses.size());
  zero_gaps(q);
  for (std::int64_t m = 0; m < micro_batches; ++m) {
    Pass pass{*this, q, batch[m][0], random.split(layout_.replica() * micro_batches + m)};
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
  adamw(q, state_, parameters_.vector_size, sum_squares(q, {state_.grads}, state_.updates), recipe,
        rate, reported_norm);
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
