// A LibTorch training step, autograd included, under a Step.
#include <c10/core/AutogradState.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/nn/modules/linear.h>
#include <torch/utils.h>

#include <cstdio>
#include <stepgraph/stepgraph.hpp>

#include "../sample_main.hpp"

namespace sg = stepgraph;
namespace cache = c10::cuda::CUDACachingAllocator;

/// While it lives, LibTorch allocates from a pool of the step's own. A graph keeps using the
/// memory of tensors that the body has freed, so nothing else may ever be given it.
class StepPool {
 public:
  StepPool() {
    cache::beginAllocateToPool(0, id, [](cudaStream_t) { return true; });
  }
  StepPool(const StepPool&) = delete;
  StepPool& operator=(const StepPool&) = delete;
  ~StepPool() { cache::endAllocateToPool(0, id); }

 private:
  static constexpr c10::MempoolId_t id{0, 1U << 30U};
};

template <class Port>
torch::Tensor view_of(const Port& port, torch::IntArrayRef shape) {
  return torch::from_blob(port.tensor().data(), shape, torch::device(torch::kCUDA));
}

void train() {
  // The backward pass stays on this thread, and all work on one stream that is not the default.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool();
  c10::cuda::setCurrentCUDAStream(stream);
  sg::ContextOptions options;
  options.stream = stream.stream();
  sg::Context gpu{options};

  torch::manual_seed(0);
  torch::nn::Linear hidden{32, 64};
  torch::nn::Linear output{64, 1};
  hidden->to(torch::kCUDA);
  output->to(torch::kCUDA);
  const std::vector weights{hidden->weight, hidden->bias, output->weight, output->bias};
  sg::Input<float> batch{gpu, {16, 32}};
  sg::Value<float> rate{gpu};
  sg::Output<float> loss{gpu};

  const auto body = [&](sg::Frame&) {
    const StepPool pool;
    const torch::Tensor inputs = view_of(batch, {16, 32});
    const torch::Tensor error =
        (output(hidden(inputs).tanh()) - inputs.narrow(1, 0, 1)).square().mean();
    error.backward();
    const torch::NoGradGuard no_grad;
    for (torch::Tensor weight : weights) {
      weight -= weight.grad() * view_of(rate, {1});
      weight.mutable_grad().reset();
    }
    view_of(loss, {1}).copy_(error);
  };
  sg::Step step{gpu, body};

  for (int i = 0; i < 200; ++i) {
    const torch::Tensor inputs = torch::randn({16, 32});
    batch.set(inputs.data_ptr<float>(), inputs.numel());
    rate.set(0.1F / (1 + 0.01F * static_cast<float>(i)));
    step.run();
  }
  std::printf("last loss: %.6f\n%ld replays\n", loss.latest().value, step.stats().replays);
}

int main(int argc, char** argv) { return sample_main(argc, argv, "Trains with LibTorch.", train); }
