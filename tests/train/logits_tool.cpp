// Usage: train-logits MODEL TOKENS OUT. Writes the fp32 logits of a stored model, padding
// included, for the last sequence of a token file that has a target for each of its tokens.
#include <cstdio>

#include "corpus.hpp"
#include "gpt.hpp"
#include "restart/locked_file.hpp"
#include "restart/stored_model.hpp"

using namespace train;

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  Config config = describe_model(argv[1]).shape;
  config.batch = 1;
  const Corpus corpus{argv[2]};
  std::vector<int> sequence(config.context);
  corpus.read(corpus.size() - config.context - 1, sequence);
  ModelState pretrained;
  pretrained.weights = read_weights(argv[1], config);

  sg::Context gpu;
  Gpt model{gpu, config, 1};
  model.upload(gpu, pretrained);
  const auto ids = gpu.empty<int>({config.context}, "ids");
  const auto logits = gpu.empty<float>({config.context, config.rows()}, "fp32 logits");
  gpu.upload(ids, sequence);
  sg::Step step{gpu, [&](sg::Frame& f) { sg::cast(f, logits, model.predict(f, ids)); }};
  step.run();
  LockedFile{argv[3]}.replace({bytes_of(gpu.download(logits))});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
