#pragma once

#include <optional>
#include <stepgraph/ranks.hpp>

#include "gpt.hpp"
#include "options.hpp"

namespace train {

/// Data parallelism: every rank holds the whole model, and trains on sequences of its own. For a
/// single rank, each of these is the plain thing.
class Team {
 public:
  /// Waits for the other ranks. `options` must outlive the team.
  Team(sg::Context& gpu, const Options& options);

  /// Leaves the mean of all ranks' gradients in the model, and returns the mean of their losses.
  /// A `spoiler` is added to a gradient of this rank's.
  Floats backpropagate(sg::Queue& q, Gpt& model, const Ids& batch, sg::Random random,
                       const Floats& spoiler);

  /// Whether this rank evaluates validation batch `index`.
  bool takes(int index) const;
  double sum(double own);
  /// The signal that any rank has had, or 0. Ranks ask each other only when they all `may_ask`.
  int agree_on_signal(int own, bool may_ask);
  /// Throws unless every rank has the same `value`, which is of `what`.
  void require_same(const char* what, const std::string& value);

 private:
  const Options& options_;
  std::optional<sg::Communicator> ranks_;
};

}  // namespace train
