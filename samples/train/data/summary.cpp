#include "data/summary.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "data/file_list.hpp"

namespace train {

std::string summarize_data(const Corpus& corpus, const Batches& batches) {
  const Split& files = corpus.files();
  std::string line = fmt::format(
      "data: training on {} tokens of {} ({}), {}; validating on {}", corpus.training_size(),
      name_some(files.training), corpus.shards().front().encoding().kind,
      corpus.order() == Order::random
          ? "at random places"
          : fmt::format("in epochs of {:.1f} steps", batches.steps_per_epoch()),
      files.validation.empty()
          ? fmt::format("the last {}", corpus.validation_size())
          : fmt::format("{} of {}", corpus.validation_size(), name_some(files.validation)));
  if (!files.unused.empty()) line += fmt::format("; not using {}", name_some(files.unused));
  if (is_named_as_held_out(files.training.front())) {
    line += "; note that this trains on a file that is named for validation or testing";
  }
  const auto is_meta = [](const std::string& path) { return path.ends_with("/meta.pkl"); };
  if (std::ranges::any_of(files.unused, is_meta) && corpus.vocabulary() == gpt2_vocabulary) {
    line += "; meta.pkl is not read, so give its vocab_size as --vocab";
  }
  return line;
}

}  // namespace train
