#include "generate.hpp"

#include <algorithm>
#include <span>

#include "layers/sampler.hpp"
#include "step_options.hpp"

namespace train {

// The window is always whole, so one graph serves every length. Attention is causal, so the padding
// after the last id changes nothing.
std::vector<int> generate(sg::Context& gpu, Gpt& model, const Options& options, int vocabulary,
                          std::vector<int> ids) {
  sg::Input<int> window{gpu, {options.config.context}, "window"};
  sg::Value<int> position{gpu, "position"};
  sg::Output<int> next{gpu, "next token"};
  sg::StepOptions sampling = step_options(options, "generate");
  sampling.seed = ~options.seed;
  sampling.reordering.enabled = false;  // Most samples are too short to repay it.
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  sample(f, model.predict(f, window.tensor()), position.tensor(),
                         {vocabulary, options.top_k, options.temperature}, f.random(),
                         next.tensor());
                },
                sampling};

  for (int i = 0; i < options.sample_tokens; ++i) {
    const auto length = std::min<std::int64_t>(std::ssize(ids), window.size());
    window.set_padded(std::span{ids}.last(length));
    position.set(static_cast<int>(length) - 1);
    step.run();
    ids.push_back(next.flush().back().value);
  }
  return ids;
}

}  // namespace train
