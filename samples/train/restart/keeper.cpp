#include "restart/keeper.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "restart/pretrained.hpp"

namespace train {

Keeper::Keeper(const Options& options, const Corpus& corpus) : options_{options}, corpus_{corpus} {
  if (options.checkpoint.empty()) return;
  if (options.leads()) file_.emplace(options.checkpoint);
  run_.emplace(options, corpus);
}

Checkpoint Keeper::start() const {
  if (run_ && std::filesystem::exists(options_.checkpoint)) return resume(*run_);
  if (options_.resume) fmt::print("{} does not exist yet: starting afresh\n", options_.checkpoint);

  Checkpoint fresh;
  fresh.progress.random_seed = options_.seed;
  if (options_.init_from.empty()) return fresh;
  if (corpus_.is_text()) {
    throw std::runtime_error{fmt::format(
        "{}: it is text, and the weights of --init-from know only their tokenizer's ids; give "
        "--data a file of GPT-2 tokens, in llm.c's or nanoGPT's format",
        corpus_.path())};
  }
  fresh.model.weights = read_pretrained(options_.init_from, options_.config);
  fmt::print("starting from the weights in {}\n", options_.init_from);
  return fresh;
}

Checkpoint Keeper::resume(const RunDescription& run) const {
  const std::string& path = options_.checkpoint;
  if (!options_.resume) {
    throw std::runtime_error{
        fmt::format("{}: it exists; add --resume to go on from it, or choose another name", path)};
  }
  Resumed resumed = read_checkpoint(path, run);
  const std::int64_t step = resumed.checkpoint.progress.step;
  if (step > options_.recipe.steps) {
    throw std::runtime_error{fmt::format("{}: it is at step {}, which is past --steps {}", path,
                                         step, options_.recipe.steps)};
  }
  fmt::print("resuming from {} after step {}\n", path, step);
  for (const std::string& change : resumed.changes) fmt::print("note: {}\n", change);
  return std::move(resumed.checkpoint);
}

void Keeper::save(const Checkpoint& checkpoint) {
  if (file_ && run_) write_checkpoint(*file_, *run_, checkpoint);
}

}  // namespace train
