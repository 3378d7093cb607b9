#pragma once

#include <functional>
#include <vector>

#include "layers/junction.hpp"
#include "pieces.hpp"
#include "restart/state.hpp"

namespace train {

/// Names the work that follows, in a step's profile.
void section(sg::Queue& q, const char* name);

/// GPT-2 and its optimizer, or one rank's part of them. It works on any queue, and knows nothing of
/// graphs.
class Gpt {
 public:
  /// Pauses keep the weights and the optimizer's state. Gradients are written before they are read.
  static constexpr const char* weights_tag = "weights";
  static constexpr const char* optimizer_tag = "optimizer";
  static constexpr const char* gradients_tag = "gradients";

  /// A spread model has no weights until `spread::upload` gives it some.
  Gpt(sg::Context& gpu, const Config& config, std::uint64_t seed, const Layout& layout = {},
      SumParts sum_parts = {});

  const Config& config() const { return config_; }
  const Layout& layout() const { return layout_; }
  const Parameters& parameters() const { return parameters_; }
  const std::vector<Piece>& pieces() const { return pieces_; }
  const OptimizerState& state() const { return state_; }
  /// Of what only the update uses: the moments, and the blocks' fp32 matrices.
  std::size_t optimizer_bytes() const;
  /// Gives `values`, which are zeros, the first weights of a parameter of the whole model.
  void draw(sg::Queue& q, const Parameter& parameter, const Floats& values) const;

  /// These two and `update` are for a model that is not spread.
  ModelState download(sg::Context& gpu) const;
  /// An empty array leaves that part as it is.
  void upload(sg::Context& gpu, const ModelState& from);

  /// Is given each bucket of the gradients as soon as the work that completes it is queued.
  using OnGradients = std::function<void(Range)>;

  /// `batch` is `[micro-batches, 2, tokens]`. Leaves the gradients of the mean loss in `state()`,
  /// and returns that loss. Micro-batch m, counted over all replicas, draws its masks from
  /// `random.split(m).split(n)`, where n counts the dropouts in forward order.
  Floats backpropagate(sg::Queue& q, const Ids& batch, sg::Random random,
                       const OnGradients& on_gradients = {});
  /// Applies the gradients if they are finite, and counts that in `state().updates`.
  void update(sg::Queue& q, const Recipe& recipe, const Floats& rate,
              const Floats& reported_norm = {});

  /// The mean loss of one micro-batch, without dropout.
  Floats evaluate(sg::Queue& q, const Ids& micro_batch);
  /// The logits of whole sequences, without dropout.
  Halves predict(sg::Queue& q, const Ids& ids);

 private:
  class Pass;

  /// No layer writes the gradients between matrices, and a pause may have dropped them.
  void zero_gaps(sg::Queue& q) const;

  Config config_;
  std::uint64_t seed_;
  Layout layout_;
  SumParts sum_parts_;
  Parameters parameters_{config_, layout_};
  std::vector<Piece> pieces_ = pieces_of(parameters_, layout_);
  OptimizerState state_;
  Linear linear_;
};

}  // namespace train
