#pragma once

#include <optional>
#include <span>

#include "corpus.hpp"
#include "options.hpp"
#include "spread.hpp"

namespace train {

/// The ranks of a job, as `Layout` arranges them. All of them call each function together. For a
/// single rank, each is the plain thing.
class Team {
 public:
  /// Waits for the other ranks. `options` must outlive the team.
  Team(sg::Context& gpu, const Options& options);

  /// This rank's part of a model that starts from `start`. The team must outlive it.
  std::unique_ptr<Gpt> make_model(ModelState start);
  /// The whole model and its optimizer, on the leading rank.
  ModelState download(const Gpt& model);
  /// The whole model's weights, on every rank.
  std::vector<float> download_weights(const Gpt& model);

  /// Leaves the mean of the replicas' gradients in the model, and returns the mean of their losses.
  /// A `spoiler` is added to a gradient of this rank's.
  Floats backpropagate(sg::Queue& q, Gpt& model, const Ids& batch, sg::Random random,
                       const Floats& spoiler);
  void update(sg::Queue& q, Gpt& model, const Floats& rate, const Floats& reported_norm);

  /// Whether this rank's replica evaluates validation batch `index`.
  bool takes(int index) const;
  /// Over the replicas.
  double sum(double own) const;
  /// The signal that any rank has had, or 0. Ranks ask each other only when they all `may_ask`.
  int agree_on_signal(int own, bool may_ask);
  /// Throws, with what differs, unless all ranks are about to do the same run.
  void require_same_start(const Corpus& corpus, const Checkpoint& start);
  /// The same for what `download_weights` returned, and for the weights that each rank computes
  /// with.
  void require_same_weights(const Gpt& model, std::span<const float> whole);

 private:
  sg::Context& gpu_;
  const Options& options_;
  const Layout& layout_ = options_.layout;
  std::optional<sg::Communicator> ranks_;
  std::optional<sg::Communicator> of_replica_;
  std::optional<sg::Communicator> of_part_;
  Groups groups_;
};

}  // namespace train
