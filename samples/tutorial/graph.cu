// Stage 3 of docs/tutorial-cpp.md: the step as a verified graph.
#include <stepgraph/stepgraph.hpp>

#include "../sample_main.hpp"
#include "regression.cuh"

namespace sg = stepgraph;

__global__ void descend(float* weights, const float* grads, const float* rate) {
  weights[threadIdx.x] -= *rate * grads[threadIdx.x];
}

void train() {
  const auto batches = make_batches();
  sg::Context gpu;
  auto weights = gpu.zeros<float>({features}, "weights");
  sg::Input<float> batch{gpu, {batch_size}};
  sg::Output<float> loss{gpu};
  sg::Value<float> rate{gpu};

  const auto body = [&](sg::Frame& f) {
    auto errors = f.empty<float>({rows});
    auto grads = f.empty<float>({features});
    f.launch(predict, 1, rows, errors, weights, batch);
    f.launch(mean_square, 1, 1, loss, errors);
    f.launch(gradient, 1, features, grads, errors, batch);
    f.launch(descend, 1, features, weights, grads, rate);
  };
  sg::StepOptions options;
  options.reordering.enabled = true;
  sg::Step step{gpu, body, options};

  Clock::time_point began;
  for (int i = 0; i < steps; ++i) {
    if (i == untimed) {
      gpu.synchronize();
      began = Clock::now();
    }
    batch.set(batches[i]);
    rate.set(rate_at(i));
    if (i == 50) {
      step.verify();
      std::puts("step 50 is verified");
    } else {
      step.run();
    }
  }
  print_result(loss.latest().value, began);

  const sg::StepStats stats = step.stats();
  std::printf("eager runs: %ld, captures: %ld, replays: %ld, audits: %ld\n", stats.eager_runs,
              stats.captures, stats.replays, stats.audits);
  std::printf("nodes: %zu, longest chain: %zu, order kept: %s\n", stats.nodes, stats.longest_chain,
              stats.kept == sg::GraphOrder::reordered ? "reordered" : "as written");
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Fits a linear model, with one graph launch a step.", train);
}
