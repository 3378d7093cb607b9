// The layers of a GPT. Activations are `[tokens, width]`: fp32 on the residual stream, and bf16
// elsewhere. Every sum has a fixed order, so results are the same on every run.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <stepgraph/stepgraph.hpp>

#include "config.hpp"

namespace train {

namespace sg = stepgraph;

using sg::Bf16;
using Floats = sg::Tensor<float>;
using Halves = sg::Tensor<Bf16>;
using Ids = sg::Tensor<std::int32_t>;

/// Masks are not stored: the backward pass draws the same numbers again.
struct Dropout {
  using PlainArgument = void;

  Dropout() = default;
  Dropout(float probability, sg::Random numbers)
      : random{numbers},
        threshold{static_cast<std::uint32_t>(static_cast<double>(probability) * 0x1p32)},
        scale{1 / (1 - probability)} {}

  sg::Random random;
  std::uint32_t threshold = 0;  ///< An element is dropped if its 32 random bits are below this.
  float scale = 1;
};

/// Whether a gradient replaces what its tensor holds, or is added to that of earlier micro-batches.
enum class Store { replace, add };

// Note [Partial sums]
// The gradient of a bias or a gain is a sum over all tokens, and floating-point atomics would make
// it depend on timing. So each block of a kernel writes the sum of its own tokens to a tensor
// `[columns / 128, groups, 128]`, and at the end of the backward pass one kernel adds up the
// groups, for all vectors at once. A vector is padded to 128s, and the sums of its padding are 0.
inline constexpr int partial_columns = 128;
inline constexpr int most_groups = 256;

// Note [Sweeps]
// An activation is often larger than the L2 cache, which then holds the rows that were written
// last. So a kernel gains by going through the tokens against the way of the kernel before it.
enum class Sweep { forwards, backwards };

// Note [Early loads]
// Some kernels load weights or optimizer state before `start.wait()`, while the kernel before them
// still runs. That is safe because only AdamW writes those, and it is the last of a step's kernels
// to touch them. A graph that held two steps would have to give this up.

// embedding.cu
Floats embed(sg::Queue& q, const Ids& ids, const Floats& tokens, const Floats& positions,
             const Dropout& dropout);
/// What `embed_backward` needs to find each id's tokens: the ids sorted, or as they are, with no
/// indices, if the embedding has few `rows`.
sg::Sorted<int> arrange_ids(sg::Queue& q, const Ids& ids, std::int64_t rows);
/// Always adds to `token_grads`, which the classifier shares.
void embed_backward(sg::Queue& q, const sg::Sorted<int>& arranged, const Floats& grad,
                    const Dropout& dropout, const Floats& token_grads, const Floats& position_grads,
                    Store store);

// norm.cu
struct Normed {
  Floats residual;
  Halves out;
  Floats stats;  ///< Each token's mean and reciprocal deviation.
};
/// Adds `branch`, unless it is empty, to the residual stream after dropout, and normalises that.
/// It spoils `branch`.
Normed add_and_norm(sg::Queue& q, const Floats& residual, const Halves& branch,
                    const Dropout& dropout, const Floats& gain, const Floats& bias, Sweep sweep);
struct NormPartials {
  Floats gain;
  Floats bias;
  Floats branch_bias;  ///< Of the linear layer that made the branch. Empty if there was none.
};
/// Stores into `residual_grad`, and returns the gradient of the branch, if there was one. It
/// spoils `grad`. `saved.out` may be empty, which is slower.
Halves add_and_norm_backward(sg::Queue& q, const Halves& grad, const Normed& saved,
                             const Dropout& dropout, const Floats& gain, const Floats& bias,
                             const Floats& residual_grad, Store store, const NormPartials& partials,
                             Sweep sweep);

// attention/
struct Attended {
  Halves out;
  Floats log_sums;  ///< Of each query's exponentials, to base 2.
};
/// Causal attention over `qkv`, which is `[tokens, 3 * width]`.
Attended attend(sg::Queue& q, const Config& config, const Halves& qkv, const Dropout& dropout);
Halves attend_backward(sg::Queue& q, const Config& config, const Halves& grad, const Halves& qkv,
                       const Attended& saved, const Dropout& dropout);

// bias.cu
/// Room for the partial sums of vectors with `columns` elements in all.
Floats make_partials(sg::Queue& q, std::int64_t columns, std::int64_t tokens);
void bias_backward(sg::Queue& q, const Halves& grad, const Floats& partials);
void sum_partials(sg::Queue& q, const Floats& partials, const Floats& grads, Store store);

// adamw.cu
struct OptimizerState {
  Floats weights;
  Halves rounded_weights;
  Floats grads;
  Floats mean;
  Floats variance;
  sg::Tensor<std::int64_t> updates;  ///< Those applied so far, for the bias correction.
};
struct Squares {
  Floats parts;  ///< Their sum is the square of the gradients' norm.
  sg::Tensor<std::int64_t> earlier_updates;
};
Squares sum_squares(sg::Queue& q, const std::vector<Floats>& grads,
                    const sg::Tensor<std::int64_t>& updates);
/// Clips the gradients by the norm, and updates every weight. The first `undecayed` do not decay.
/// If the norm is not finite, nothing changes. `reported_norm` gets it, unless that is empty.
/// Calls with the same `squares` count as one update.
void adamw(sg::Queue& q, const OptimizerState& state, std::int64_t undecayed,
           const Squares& squares, const Recipe& recipe, const Floats& rate,
           const Floats& reported_norm);
/// Adds `value` to the first of `grads`.
void spoil(sg::Queue& q, const Floats& grads, const Floats& value);

// linear.cpp
struct Activated {
  Halves out;
  Halves saved;  ///< What GELU's gradient needs. Empty if there was no GELU.
};
/// A linear layer's output gradient and input, and where their product goes.
struct WeightGrad {
  Halves grad;
  Halves in;
  Floats result;
};
/// Matrix products with fp32 sums, through cuBLASLt unless Hopper's kernel takes the shape. Only
/// that kernel follows a `sweep`. Weights are `[out, in]`.
class Linear {
 public:
  Linear();
  Linear(const Linear&) = delete;
  Linear& operator=(const Linear&) = delete;
  ~Linear();

  /// `bias` may be empty.
  Halves forward(sg::Queue& q, const Halves& in, const Halves& weight, const Halves& bias,
                 Sweep sweep = Sweep::forwards);
  /// Saves GELU's input.
  Activated forward_with_gelu(sg::Queue& q, const Halves& in, const Halves& weight,
                              const Halves& bias);
  Halves input_grad(sg::Queue& q, const Halves& grad, const Halves& weight,
                    Sweep sweep = Sweep::forwards);
  void weight_grad(sg::Queue& q, const WeightGrad& product, Store store);

 private:
  class Products;
  std::unique_ptr<Products> products_;
};

// gelu.cu
/// A linear layer and the GELU after it.
Activated widen(sg::Queue& q, Linear& linear, const Halves& in, const Halves& weight,
                const Halves& bias);
/// Takes `grad` back through the linear layer after a GELU, whose weight this is, and through that
/// GELU. It also sums the result, which is the gradient of the bias that came before.
Halves gelu_backward(sg::Queue& q, Linear& linear, const Halves& grad, const Halves& weight,
                     const Halves& saved, const Floats& bias_partials);

// classifier.cu
struct Targets {
  Ids ids;
  int vocabulary;
  float share;    ///< Of each token in the step's mean loss.
  Floats losses;  ///< Gets each token's cross-entropy, times `share`.
};
/// `with_gradient` replaces the logits by the gradient of the losses' sum.
void cross_entropy(sg::Queue& q, const Halves& logits, const Targets& targets, bool with_gradient);

}  // namespace train
