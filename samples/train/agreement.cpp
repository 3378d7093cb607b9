#include "agreement.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>
#include <stdexcept>

#include "monitor.hpp"
#include "restart/checkpoint.hpp"

namespace train {
namespace {

/// The lines of `statement` that `other` lacks. A line may be left out where it has its default.
std::string lines_only_in(const std::string& statement, const std::string& other) {
  const std::string all_others = '\n' + other + '\n';
  std::vector<std::string> found;
  std::istringstream lines{statement};
  for (std::string line; std::getline(lines, line);) {
    if (all_others.find('\n' + line + '\n') == std::string::npos) found.push_back(line);
  }
  return found.empty() ? "the default" : fmt::format("{}", fmt::join(found, ", "));
}

}  // namespace

std::string describe_start(const Options& options, const Corpus& corpus, const Checkpoint& start) {
  const RunDescription run{options, corpus};
  std::string lines;
  const auto add = [&](const std::string& name, const auto& value) {
    lines += fmt::format("{}={}\n", name, value);
  };
  for (const auto& [name, value] : run.settings()) add(name, value);
  add("batch", options.config.batch);
  add("val_sequences", run.val_sequences);
  add("val_every", options.validate_every);
  add("tensor_parallel", options.layout.parts);
  add("zero", options.layout.shards ? 1 : 0);
  add("step", start.progress.step);
  add("weights_hash", hash_of(start.model.weights));
  // Tensor-parallel ranks sample together.
  if (options.layout.parts > 1 && options.sample_tokens > 0) {
    add("sample", options.sample_tokens);
    add("prompt_crc32", fmt::format("{:08x}", crc32(bytes_of(options.prompt))));
    add("temperature", options.temperature);
    add("top_k", options.top_k);
  }
  return lines;
}

void require_agreement(const std::vector<std::string>& statements, int stride) {
  for (int rank = stride; rank < std::ssize(statements); ++rank) {
    const std::string& first = statements[rank % stride];
    const std::string& own = statements[rank];
    if (own == first) continue;
    throw std::runtime_error{fmt::format("the ranks differ: rank {} has {}; rank {} has {}",
                                         rank % stride, lines_only_in(first, own), rank,
                                         lines_only_in(own, first))};
  }
}

}  // namespace train
