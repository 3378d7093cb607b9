// Where each of a GPT's parameters lies in one flat array, so that one kernel can update them all.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <stepgraph/stepgraph.hpp>

#include "config.hpp"

namespace train {

namespace sg = stepgraph;

struct Parameter {
  enum class Role { embedding, weight, residual_weight, gain, bias };

  std::string name;
  Role role = Role::bias;
  sg::Shape shape;
  std::int64_t offset = 0;

  /// This parameter's part of a flat array: of weights, of gradients, or of their bf16 copy.
  template <class T>
  sg::Tensor<T> in(const sg::Tensor<T>& flat) const {
    return flat.slice(offset, offset + shape.size()).reshape(shape);
  }
};

/// A linear layer, whose weight is `[out, in]`, or a layer norm, whose weight is its gain.
struct Affine {
  Parameter weight;
  Parameter bias;
};

struct BlockParameters {
  Affine attention_norm;
  Affine qkv;
  Affine attention_out;
  Affine mlp_norm;
  Affine up;
  Affine down;
};

/// Vectors come first, and then matrices, which are the ones that decay.
struct Parameters {
  explicit Parameters(const Config& config);

  Parameter tokens;  ///< Also the classifier's weight.
  Parameter positions;
  std::vector<BlockParameters> blocks;
  Affine final_norm;

  std::vector<Parameter> all;
  std::int64_t vector_size = 0;
  std::int64_t size = 0;
};

}  // namespace train
