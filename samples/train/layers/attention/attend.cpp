// Chooses the kernels for a shape and a card.
#include "layers/attention/paths.hpp"
#include "layers/attention/with_bias.hpp"

namespace train {
namespace {

/// Runs `backward`, which writes a group of partial sums for every `tokens_per_group` tokens. If
/// the caller has room for fewer groups, neighbouring ones are added up afterwards.
template <class Run>
void backward_in_groups(sg::Queue& q, attention::Backward tensors, int tokens_per_group,
                        const Run& backward) {
  const Floats wanted = tensors.bias_partials;
  const std::int64_t needed = tensors.qkv.shape()[0] / tokens_per_group;
  const auto run = [&] {
    // The kernels write only the columns that exist.
    const Floats& partials = tensors.bias_partials;
    if (partials && tensors.qkv.shape()[1] % partial_columns != 0) {
      sg::fill(q, partials[partials.shape()[0] - 1], 0);
    }
    backward(tensors);
  };
  if (!wanted || wanted.shape()[1] >= needed) return run();
  const std::int64_t chunks = wanted.shape()[0];
  const std::int64_t groups = wanted.shape()[1];
  const std::int64_t each = (needed + groups - 1) / groups;
  tensors.bias_partials = q.empty<float>({chunks, groups * each, partial_columns}, "bias sums");
  run();
  sum_partials(q, tensors.bias_partials.reshape({chunks * groups, each, partial_columns}), wanted,
               Store::replace);
}

}  // namespace

Attended attend(sg::Queue& q, const Config& config, const Halves& qkv, const Dropout& dropout) {
  const std::int64_t tokens = qkv.shape()[0];
  Attended result{q.empty<Bf16>({tokens, config.width}, "attention"),
                  q.empty<float>({tokens * config.heads}, "attention log sums")};
  if (attention::one_tile::takes(config)) {
    attention::one_tile::forward(q, config, result, qkv, dropout);
  } else if (attention::hopper::takes(q, config)) {
    attention::hopper::forward(q, config, result, qkv, dropout);
  } else {
    attention::portable::forward(q, config, result, qkv, dropout);
  }
  return result;
}

Halves attend_backward_with_bias(sg::Queue& q, const Config& config, const Halves& grad,
                                 const Halves& qkv, const Attended& saved, const Dropout& dropout,
                                 const Floats& bias_partials) {
  using namespace attention;
  const Backward tensors{q.empty<Bf16>(qkv.shape(), "qkv gradient"), bias_partials, grad, qkv,
                         saved};
  if (one_tile::takes(config)) {
    backward_in_groups(q, tensors, one_tile::tokens_per_group,
                       [&](const Backward& own) { one_tile::backward(q, config, own, dropout); });
  } else if (attention::hopper::takes(q, config)) {
    backward_in_groups(q, tensors, attention::hopper::tokens_per_group, [&](const Backward& own) {
      attention::hopper::backward(q, config, own, dropout);
    });
  } else {
    portable::backward(q, config, tensors, dropout);
    if (bias_partials) bias_backward(q, tensors.qkv_grad, bias_partials);
  }
  return tensors.qkv_grad;
}

Halves attend_backward(sg::Queue& q, const Config& config, const Halves& grad, const Halves& qkv,
                       const Attended& saved, const Dropout& dropout) {
  return attend_backward_with_bias(q, config, grad, qkv, saved, dropout, {});
}

}  // namespace train
