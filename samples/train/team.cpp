#include "team.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "agreement.hpp"
#include "monitor.hpp"
#include "restart/bytes.hpp"

namespace train {

Team::Team(sg::Context& gpu, const Options& options) : gpu_{gpu}, options_{options} {
  if (options.world.size == 1) return;
  const auto deadline = options.deadline_s.value_or(sg::Communicator::default_deadline.count());
  groups_.all = &ranks_.emplace(gpu, options.world, sg::Seconds{deadline});
  if (layout_.parts == 1) {
    groups_.of_part = groups_.all;
  } else if (layout_.replicas == 1) {
    groups_.of_replica = groups_.all;
  } else {
    groups_.of_replica = &of_replica_.emplace(*ranks_, layout_.ranks_of_replica());
    groups_.of_part = &of_part_.emplace(*ranks_, layout_.ranks_of_part());
  }
}

std::unique_ptr<Gpt> Team::make_model(ModelState start) {
  SumParts sum_parts;
  if (sg::Communicator* parts = groups_.of_replica) {
    sum_parts = [parts](sg::Queue& q, const Halves& product) { parts->all_reduce(q, product); };
  }
  auto model = std::make_unique<Gpt>(gpu_, options_.config, options_.seed, layout_, sum_parts);
  layout_.is_spread() ? spread::upload(gpu_, *model, std::move(start)) : model->upload(gpu_, start);
  return model;
}

ModelState Team::download(const Gpt& model) {
  if (layout_.is_spread()) return spread::download(gpu_, groups_, model, options_.leads());
  return options_.leads() ? model.download(gpu_) : ModelState{};
}

std::vector<float> Team::download_weights(const Gpt& model) {
  return layout_.is_spread() ? spread::download_weights(gpu_, groups_, model, true)
                             : gpu_.download(model.state().weights);
}

Floats Team::backpropagate(sg::Queue& q, Gpt& model, const Ids& batch, sg::Random random,
                           const Floats& spoiler) {
  const Floats& grads = model.state().grads;
  std::optional<sg::Overlap> overlap;
  if (groups_.of_part != nullptr) overlap.emplace(groups_.of_part->overlap(q));
  Floats loss = model.backpropagate(q, batch, random, [&](Range bucket) {
    if (spoiler) spoil(q, bucket.in(grads), spoiler);
    if (!overlap) return;
    if (!layout_.shards) return overlap->all_reduce(bucket.in(grads), sg::Reduce::mean);
    overlap->reduce_scatter(layout_.share_of(bucket).in(grads), bucket.in(grads), sg::Reduce::mean);
  });
  if (overlap) {
    overlap->all_reduce(loss, sg::Reduce::mean);
    overlap->join();
  }
  return loss;
}

void Team::update(sg::Queue& q, Gpt& model, const Floats& rate, const Floats& reported_norm) {
  if (!layout_.is_spread()) return model.update(q, options_.recipe, rate, reported_norm);
  spread::update(q, groups_, model, options_.recipe, rate, reported_norm);
}

bool Team::takes(int index) const {
  return options_.world.is_fake || index % layout_.replicas == layout_.replica();
}

double Team::sum(double own) const {
  if (groups_.of_part == nullptr || options_.world.is_fake) return own;
  double total = 0;
  for (const std::string& part : groups_.of_part->gather(fmt::format("{}", own))) {
    total += std::stod(part);
  }
  return total;
}

int Team::agree_on_signal(int own, bool may_ask) {
  if (!ranks_) return own;
  return may_ask ? std::ranges::max(ranks_->gather(std::string(1, static_cast<char>(own)))).at(0)
                 : 0;
}

void Team::require_same_start(const Corpus& corpus, const Checkpoint& start) {
  if (ranks_) require_agreement(ranks_->gather(describe_start(options_, corpus, start)));
}

void Team::require_same_weights(const Gpt& model, std::span<const float> whole) {
  if (!ranks_) return;
  require_agreement(ranks_->gather("weights_hash=" + hash_of(whole)));
  if (!layout_.shards) return;
  // Replicas put `whole` together from the same shares, so it cannot show that their copies differ.
  const std::uint32_t own = crc32(bytes_of(gpu_.download(model.state().rounded_weights)));
  require_agreement(ranks_->gather(fmt::format("bf16_weights_crc32={:08x}", own)), layout_.parts);
}

}  // namespace train
