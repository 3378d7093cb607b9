#include "team.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace train {

Team::Team(sg::Context& gpu, const Options& options) : options_{options} {
  if (options.world.size == 1) return;
  const auto deadline = options.deadline_s.value_or(sg::Communicator::default_deadline.count());
  ranks_.emplace(gpu, options.world, sg::Seconds{deadline});
}

Floats Team::backpropagate(sg::Queue& q, Gpt& model, const Ids& batch, sg::Random random,
                           const Floats& spoiler) {
  std::optional<sg::Overlap> overlap;
  if (ranks_) overlap.emplace(ranks_->overlap(q));
  const auto share = [&](const Floats& bucket) {
    if (overlap) overlap->all_reduce(bucket, sg::Reduce::mean);
  };
  Floats loss =
      model.backpropagate(q, batch, random, options_.world.rank, [&](const Floats& bucket) {
        if (spoiler) spoil(q, bucket, spoiler);
        share(bucket);
      });
  share(loss);
  if (overlap) overlap->join();
  return loss;
}

bool Team::takes(int index) const {
  return options_.world.is_fake || index % options_.world.size == options_.world.rank;
}

double Team::sum(double own) {
  if (!ranks_ || options_.world.is_fake) return own;
  double total = 0;
  for (const std::string& part : ranks_->gather(fmt::format("{}", own))) total += std::stod(part);
  return total;
}

int Team::agree_on_signal(int own, bool may_ask) {
  if (!ranks_) return own;
  return may_ask ? std::ranges::max(ranks_->gather(std::string(1, static_cast<char>(own)))).at(0)
                 : 0;
}

void Team::require_same(const char* what, const std::string& value) {
  if (!ranks_) return;
  const std::vector<std::string> all = ranks_->gather(value);
  for (int rank = 1; rank < std::ssize(all); ++rank) {
    if (all[rank] == all[0]) continue;
    throw std::runtime_error{
        fmt::format("the ranks differ in {}: rank 0 has {}, and rank {} has {}", what, all[0], rank,
                    all[rank])};
  }
}

}  // namespace train
