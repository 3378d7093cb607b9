#include "inference.hpp"

#include <fmt/format.h>

#include <optional>
#include <stdexcept>

#include "batches.hpp"
#include "generate.hpp"
#include "monitor.hpp"
#include "restart/exporter.hpp"
#include "step_options.hpp"

namespace train {
namespace {

/// A folder brings its own, which is read only if something needs it.
std::string tokenizer_path(const Options& options, const StoredModel& stored) {
  const bool is_needed = options.sample_tokens > 0 || !options.export_folder.empty();
  if (!options.tokenizer.empty() || !stored.alphabet.empty() || !is_needed) {
    return options.tokenizer;
  }
  return find_tokenizer_file(options.load).value_or("");
}

/// The same sum as a training run's, so that the two agree to the last bit.
double validation_loss(sg::Context& gpu, Gpt& model, const Options& options, Batches& batches) {
  sg::Input<int> batch{gpu, {2, options.config.tokens()}, "validation batch"};
  sg::Output<float> loss{gpu, "validation loss"};
  sg::Step step{
      gpu, [&](sg::Frame& f) { sg::copy(f, loss.tensor(), model.evaluate(f, batch.tensor())); },
      step_options(options, "validate")};
  for (int i = 0; i < batches.validation_count(); ++i) {
    batch.set(batches.validation(i));
    step.run();
  }
  double total = 0;
  for (const auto result : loss.flush()) total += result.value;
  return total / batches.validation_count();
}

}  // namespace

int run_inference(const Options& options, sg::ContextOptions (*context_options)(const Options&)) {
  if (!options.stored) throw std::logic_error{"no model was named"};
  if (options.world.size > 1) {
    throw std::runtime_error{
        fmt::format("--load needs a single rank, and this job has {}", options.world.size)};
  }
  // Everything that can be refused comes before anything is written.
  const StoredModel& stored = *options.stored;
  const Config& config = options.config;
  const bool needs_gpu = options.evaluates || options.sample_tokens > 0;
  if (needs_gpu) require_valid(config);
  std::optional<Corpus> corpus;
  std::optional<Batches> batches;
  if (options.evaluates) {
    match_data(corpus.emplace(options), stored);
    batches.emplace(*corpus, config, 1, options.seed, options.validation_batches);
  }
  const Tokenizer tokenizer{tokenizer_path(options, stored), stored.alphabet, config.vocabulary};
  std::vector<int> prompt = tokenizer.encode(options.prompt);
  if (prompt.empty()) prompt.push_back(tokenizer.opening_id());
  ModelState state;
  state.weights = read_weights(options.load, config);
  fmt::print("{}: {} layers, {} heads, width {}, context {}, vocabulary {}\n", options.load,
             config.layers, config.heads, config.width, config.context, config.vocabulary);

  Exporter{options, tokenizer}.write(state.weights);
  if (!needs_gpu) return 0;

  sg::Context gpu{context_options(options)};
  Gpt model{gpu, config, options.seed};
  model.upload(gpu, state);
  if (batches) {
    report_validation(options, state.weights, validation_loss(gpu, model, options, *batches));
  }
  if (options.sample_tokens > 0) {
    fmt::print("\n{}\n", tokenizer.decode(generate(gpu, model, options, tokenizer.size(), prompt)));
  }
  return 0;
}

}  // namespace train
