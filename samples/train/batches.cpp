#include "batches.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <stdexcept>

#include "data/permutation.hpp"
#include "data/refuse.hpp"

namespace train {

int count_validation_batches(const Corpus& corpus, const Config& config, int most) {
  const std::int64_t covering = (corpus.validation_size() + config.tokens() - 1) / config.tokens();
  return static_cast<int>(std::min<std::int64_t>(covering, most));
}

Batches::Batches(const Corpus& corpus, const Config& config, int micro_batches, std::uint64_t seed,
                 int most_validation_batches, int rank, int ranks)
    : corpus_{corpus},
      batch_{config.batch},
      context_{config.context},
      sequences_{batch_ * micro_batches},
      first_sequence_{sequences_ * rank},
      sequences_per_step_{static_cast<std::uint64_t>(sequences_ * ranks)},
      seed_{seed},
      split_{corpus.training_size()},
      validation_count_{count_validation_batches(corpus, config, most_validation_batches)} {
  if (corpus.order() == Order::epochs && rank >= ranks) {
    throw std::logic_error{"epochs need the number of data-parallel ranks"};
  }
  require_a_sequence_in_each_part();
  ids_.resize(2 * sequences_ * context_);
}

void Batches::require_a_sequence_in_each_part() const {
  const Split& files = corpus_.files();
  const auto require = [&](const std::string& path, std::int64_t tokens, std::int64_t needed,
                           const char* remark) {
    if (tokens >= needed) return;
    refuse_data(path,
                fmt::format("it is too short: it has {} tokens, and a context of {} needs {}{}",
                            tokens, context_, needed, remark));
  };
  if (files.validation.empty()) {
    require(corpus_.path(), corpus_.size(), 10 * (context_ + 1),
            ", of which a tenth is for validation");
  } else {
    require(files.training.front(), split_, context_ + 1, "");
    require(files.validation.front(), corpus_.validation_size(), context_ + 1, "");
  }
}

void Batches::cut(std::int64_t sequence, std::int64_t first) {
  const std::int64_t at = (sequence / batch_ * 2 * batch_ + sequence % batch_) * context_;
  corpus_.read(first, std::span{ids_}.subspan(at, context_));
  corpus_.read(first + 1, std::span{ids_}.subspan(at + batch_ * context_, context_));
}

std::span<const int> Batches::training(std::int64_t step) {
  corpus_.order() == Order::random ? draw_at_random(step) : draw_from_epochs(step);
  return ids_;
}

void Batches::draw_from_epochs(std::int64_t step) {
  const std::uint64_t count = sequences_per_epoch();
  for (std::int64_t sequence = 0; sequence < sequences_; ++sequence) {
    const std::uint64_t drawn = step * sequences_per_step_ + first_sequence_ + sequence;
    const Permutation shuffle{count, seed_, drawn / count};
    cut(sequence, static_cast<std::int64_t>(shuffle(drawn % count)) * context_);
  }
}

void Batches::draw_at_random(std::int64_t step) {
  // The standard fixes this engine's output, but not that of its distributions.
  std::mt19937_64 random{seed_ * 0x9e3779b97f4a7c15U + static_cast<std::uint64_t>(step)};
  random.discard(first_sequence_);
  for (std::int64_t sequence = 0; sequence < sequences_; ++sequence) {
    cut(sequence, static_cast<std::int64_t>(random() % (split_ - context_)));
  }
}

std::span<const int> Batches::validation(int index) {
  const auto room = static_cast<double>(corpus_.validation_size() - context_ - 1);
  const auto gaps = static_cast<double>(std::max<std::int64_t>(validation_count_ * batch_ - 1, 1));
  for (std::int64_t sequence = 0; sequence < batch_; ++sequence) {
    const double place = static_cast<double>(index * batch_ + sequence) / gaps;
    cut(sequence, split_ + static_cast<std::int64_t>(place * room));
  }
  return std::span{ids_}.first(2 * batch_ * context_);
}

}  // namespace train
