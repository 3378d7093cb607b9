#include "plain_graph.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace train::plain {
namespace {

constexpr int warm_up = 3;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error{cudaGetErrorString(status)};
}

__global__ void count_iteration(std::int64_t* iteration) { ++*iteration; }

}  // namespace

Runtime::Runtime(sg::Context& gpu) : Queue{gpu.device(), gpu.stream()} {
  check(cudaSetDevice(gpu.device()));
}

sg::AnyTensor Runtime::allocate(sg::DType dtype, const sg::Shape& shape, const sg::Label& label) {
  const std::size_t bytes = std::max<std::size_t>(shape.size() * sg::size_of(dtype), 1);
  void* block = nullptr;
  if (const auto found = free_blocks_.find(bytes); found != free_blocks_.end()) {
    block = free_blocks_.extract(found).mapped();
  } else {
    check(cudaMalloc(&block, bytes));
    blocks_.emplace_back(block, cudaFree);
    reserved_bytes_ += bytes;
  }
  live_bytes_ += bytes;
  live_peak_bytes_ = std::max(live_peak_bytes_, live_bytes_);
  const std::shared_ptr<void> owner{block, [this, bytes](void* freed) {
                                      free_blocks_.emplace(bytes, freed);
                                      live_bytes_ -= bytes;
                                    }};
  return view(block, dtype, shape, label.name, owner);
}

Ring::Ring(cudaStream_t stream, std::size_t bytes) : stream_{stream}, bytes_{bytes} {
  void* slots = nullptr;
  check(cudaMallocHost(&slots, depth * bytes));
  slots_.reset(slots, cudaFreeHost);
  while (events_.size() < depth) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    events_.emplace_back(event, cudaEventDestroy);
  }
}

Ring::~Ring() { cudaStreamSynchronize(stream_); }

void* Ring::await(std::size_t index) {
  check(cudaEventSynchronize(events_[index % depth].get()));
  return static_cast<std::byte*>(slots_.get()) + index % depth * bytes_;
}

void Ring::transfer(void* to, const void* from) {
  check(cudaMemcpyAsync(to, from, bytes_, cudaMemcpyDefault, stream_));
  check(cudaEventRecord(events_[transfers_++ % depth].get(), stream_));
}

void Ring::upload(void* to, const void* from) {
  transfer(to, std::memcpy(await(transfers_), from, bytes_));
}

void Ring::download(const void* from) { transfer(await(transfers_), from); }

Output::Output(Runtime& runtime, const char* name)
    : runtime_{runtime},
      tensor_{runtime.empty<float>({}, name)},
      ring_{runtime.stream(), sizeof(float)} {}

const sg::Tensor<float>& Output::tensor() {
  runtime_.written().push_back(this);
  return tensor_;
}

void Output::read_back(std::int64_t iteration) {
  if (in_flight_.size() == Ring::depth) collect_oldest();
  ring_.download(tensor_.data());
  in_flight_.push_back(iteration);
}

void Output::collect_oldest() {
  const void* slot = ring_.await(ring_.transfers() - in_flight_.size());
  arrived_.push_back({in_flight_.front(), *static_cast<const float*>(slot)});
  in_flight_.pop_front();
}

std::vector<Output::Result> Output::flush() {
  while (!in_flight_.empty()) collect_oldest();
  return std::exchange(arrived_, {});
}

// The state tensor is laid out as a StepState, which is what a Random reads.
Step::Step(Runtime& runtime, Body body, std::uint64_t seed)
    : runtime_{runtime},
      body_{std::move(body)},
      state_{runtime.empty<std::int64_t>({2}, "step state")} {
  restore({0, seed});
}

void Step::restore(const sg::StepState& state) {
  sg::assign(runtime_, state_, {state.iteration, static_cast<std::int64_t>(state.seed)});
  host_state_ = state;
}

void Step::issue() {
  body_(runtime_, sg::Random{reinterpret_cast<const sg::StepState*>(state_.data())}.split(0));
  runtime_.launch(count_iteration, 1, 1, state_[0]);
  outputs_ = std::exchange(runtime_.written(), {});
}

void Step::run() {
  cudaStream_t stream = runtime_.stream();
  if (runs_ < warm_up) issue();
  if (runs_ == warm_up) {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    issue();
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(stream, &graph));
    const std::shared_ptr<CUgraph_st> graph_owner{graph, cudaGraphDestroy};
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph, 0));
    executable_.reset(executable, cudaGraphExecDestroy);
  }
  if (executable_) check(cudaGraphLaunch(executable_.get(), stream));
  for (Output* output : outputs_) output->read_back(host_state_.iteration);
  ++host_state_.iteration;
  ++runs_;
}

}  // namespace train::plain
