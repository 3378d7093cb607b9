#pragma once

#include <functional>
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

  /// Is given each part of the gradients as soon as the work that completes it is queued.
  using OnGradients = std::function<void(const Floats&)>;

  /// `batch` is `[micro-batches, 2, tokens]`. Leaves the gradients of the mean loss in `state()`,
  /// and returns that loss. Micro-batch m, counted over all ranks, draws its masks from
  /// `random.split(m).split(n)`, where n counts the dropouts in forward order.
  Floats backpropagate(sg::Queue& q, const Ids& batch, sg::Random random, int rank = 0,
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

  Config config_;
  Parameters parameters_;
  OptimizerState state_;
  Linear linear_;
};

}  // namespace train
