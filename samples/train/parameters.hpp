// Where each of a GPT's parameters lies in one flat array, so that one kernel can update them all.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config.hpp"
#include "layout.hpp"

namespace train {

struct Parameter {
  enum class Role { embedding, weight, residual_weight, gain, bias };
  /// Each starts at a multiple of this, as partial sums and cuBLASLt need. The gaps hold zeros.
  static constexpr std::int64_t alignment = 128;

  std::string name;
  Role role = Role::bias;
  std::vector<std::int64_t> extents;  ///< One or two.
  std::int64_t offset = 0;
  /// Tensor-parallel ranks each hold a slice of so many equal runs of its elements: of queries,
  /// keys and values, say, or of every row. With 0, they all hold all of it.
  std::int64_t cuts = 0;

  bool is_vector() const { return extents.size() == 1; }
  std::int64_t size() const { return is_vector() ? extents[0] : extents[0] * extents[1]; }
  std::int64_t padded_size() const;

  /// This parameter's part of a flat array: of weights, of gradients, or of their bf16 copy.
  template <class Tensor>
  Tensor in(const Tensor& flat) const {
    const Tensor part = flat.slice(offset, offset + size());
    return is_vector() ? part : part.reshape({extents[0], extents[1]});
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
  /// Those of one tensor-parallel rank, if the layout has several.
  explicit Parameters(const Config& config, const Layout& layout = {});

  /// Without the gaps.
  std::int64_t count() const;

  /// `all`, less the token embedding's rows past the vocabulary. Those are zero, and stay so
  /// because they get no gradient, so files leave them out.
  std::vector<Parameter> unpadded() const;

  Parameter tokens;  ///< Also the classifier's weight.
  Parameter positions;
  std::vector<BlockParameters> blocks;
  Affine final_norm;

  std::vector<Parameter> all;
  /// The units in which ranks exchange gradients: vectors and embeddings, then each block's
  /// matrices.
  std::vector<Range> buckets;
  /// What is not cut. It ends the first bucket.
  Range common;
  std::int64_t vector_size = 0;
  std::int64_t size = 0;
  std::int64_t vocabulary = 0;
};

}  // namespace train
