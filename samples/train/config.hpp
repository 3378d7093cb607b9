// The sizes of a model, and the recipe that trains it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace train {

struct Config {
  static constexpr int largest_head = 128;
  static constexpr int largest_width = 8192;

  int layers = 0;
  int heads = 0;
  int width = 0;
  int context = 0;
  int batch = 0;  ///< Sequences in one micro-batch.
  int vocabulary = 0;
  float dropout = 0;
  bool recomputes = false;  ///< Whether the backward pass makes each block's activations again.

  /// The embedding's rows. Those past the vocabulary only pad the matrix for the tensor cores.
  int rows() const { return (vocabulary + 127) / 128 * 128; }
  int tokens() const { return batch * context; }
  /// Of one token's products, forward and backward, as model FLOP utilisation counts them: all of
  /// attention's scores, and nothing that is recomputed.
  double flops_per_token() const;
};

struct Recipe {
  std::int64_t steps = 0;
  int micro_batches = 1;
  float peak_rate = 0;
  std::int64_t warm_up_steps = 100;
  float beta1 = 0.9F;
  float beta2 = 0.99F;
  float weight_decay = 0.1F;
  float clip_norm = 1;  ///< Or 0, for no clipping.
  float epsilon = 1e-8F;
  float final_share = 0.1F;

  /// Rises in a line to the peak, then falls along a cosine to `final_share` of it.
  float rate_at(std::int64_t step) const;
};

struct Preset {
  Config config;  ///< A vocabulary of 0 is to come from the data.
  Recipe recipe;
};

std::vector<std::string> preset_names();
/// Throws for any other name.
Preset preset_named(const std::string& name);

/// Throws, with the cause, for a shape that the kernels do not take, or that `parts` ranks cannot
/// split among them.
void require_valid(const Config& config, int parts = 1);

/// Sets the vocabulary for data whose ids are below `needed`. Throws if a fixed one is too small.
void fit_vocabulary(Config& config, int needed);

}  // namespace train
