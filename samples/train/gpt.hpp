#pragma once

#include <vector>

#include "layers/layers.hpp"
#include "parameters.hpp"
#include "restart/state.hpp"

namespace train {

/// GPT-2 and its optimizer. It works on any queue, and knows nothing of graphs.
class Gpt {
 public:
  /// Pauses keep the weights and the optimizer's state. Gradients are written before they are read.
  static constexpr const char* weights_tag = "weights";
  static constexpr const char* optimizer_tag = "optimizer";
  static constexpr const char* gradients_tag = "gradients";

  Gpt(sg::Context& gpu, const Config& config, std::uint64_t seed);

  const Parameters& parameters() const { return parameters_; }
  const OptimizerState& state() const { return state_; }
  ModelState download(sg::Context& gpu) const;
  /// An empty array leaves that part as it is.
  void upload(sg::Context& gpu, const ModelState& from);

  /// `batch` is `[micro-batches, 2, tokens]`. Leaves the gradients of the mean loss in `state()`,
  /// and returns that loss. Micro-batch m draws its masks from `random.split(m).split(n)`, where n
  /// counts the dropouts in forward order.
  Floats backpropagate(sg::Queue& q, const Ids& batch, sg::Random random);
  /// Applies the gradients, and counts that in `state().updates`.
  void update(sg::Queue& q, const Recipe& recipe, const Floats& rate);

  /// The mean loss of one micro-batch, without dropout.
  Floats evaluate(sg::Queue& q, const Ids& micro_batch);
  /// The logits of whole sequences, without dropout.
  Halves predict(sg::Queue& q, const Ids& ids);

 private:
  class Pass;

  Config config_;
  Parameters parameters_;
  OptimizerState state_;
  Linear linear_;
};

}  // namespace train
