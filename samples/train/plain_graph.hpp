// The baseline of `--mode plain-graph`: what a careful user would write with bare CUDA calls. It
// has the shape of stepgraph's classes, so that one loop serves both. It takes only its stream, the
// model's lasting tensors and the kernels from the library.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include <stepgraph/stepgraph.hpp>

namespace train::plain {

namespace sg = stepgraph;

class Output;

/// A caching allocator over cudaMalloc. Warm-up fills it, so the capture allocates nothing.
class Runtime final : public sg::Queue {
 public:
  explicit Runtime(sg::Context& gpu);

  std::size_t reserved_bytes() const { return reserved_bytes_; }
  /// Counts each block from its allocation to its free.
  std::size_t live_peak_bytes() const { return live_peak_bytes_; }
  /// The outputs that the body at work has used.
  std::vector<Output*>& written() { return written_; }

 private:
  sg::AnyTensor allocate(sg::DType dtype, const sg::Shape& shape, const sg::Label& label) override;

  std::vector<std::shared_ptr<void>> blocks_;
  std::multimap<std::size_t, void*> free_blocks_;
  std::vector<Output*> written_;
  std::size_t reserved_bytes_ = 0;
  std::size_t live_bytes_ = 0;
  std::size_t live_peak_bytes_ = 0;
};

/// Pinned slots, each with an event that says when its last copy is done.
class Ring {
 public:
  static constexpr std::size_t depth = 64;

  Ring(cudaStream_t stream, std::size_t bytes);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  void upload(void* to, const void* from);
  /// Starts to copy into the next slot.
  void download(const void* from);
  /// Waits for transfer number `index`, which is among the last `depth`, and returns its slot.
  void* await(std::size_t index);
  std::size_t transfers() const { return transfers_; }

 private:
  void transfer(void* to, const void* from);

  cudaStream_t stream_;
  std::size_t bytes_;
  std::shared_ptr<void> slots_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
  std::size_t transfers_ = 0;
};

template <class T>
class Input {
 public:
  Input(Runtime& runtime, const sg::Shape& shape, const char* name)
      : tensor_{runtime.empty<T>(shape, name)}, ring_{runtime.stream(), tensor_.bytes()} {}

  void set(std::span<const T> elements) { ring_.upload(tensor_.data(), elements.data()); }
  const sg::Tensor<T>& tensor() const { return tensor_; }

 private:
  sg::Tensor<T> tensor_;
  Ring ring_;
};

class Value : public Input<float> {
 public:
  Value(Runtime& runtime, const char* name) : Input{runtime, {}, name} {}
  void set(float value) { Input::set({&value, 1}); }
};

class Output {
 public:
  using Result = sg::Output<float>::Result;

  Output(Runtime& runtime, const char* name);

  const sg::Tensor<float>& tensor();
  void read_back(std::int64_t iteration);
  std::vector<Result> flush();

 private:
  void collect_oldest();

  Runtime& runtime_;
  sg::Tensor<float> tensor_;
  Ring ring_;
  std::deque<std::int64_t> in_flight_;
  std::vector<Result> arrived_;
};

/// Three eager iterations, then one capture, then replays.
class Step {
 public:
  /// Gets the queue and the step's random numbers.
  using Body = std::function<void(sg::Queue&, sg::Random)>;

  Step(Runtime& runtime, Body body, std::uint64_t seed);

  void run();

  sg::StepState state() const { return host_state_; }
  void restore(const sg::StepState& state);

 private:
  void issue();

  Runtime& runtime_;
  Body body_;
  sg::Tensor<std::int64_t> state_;
  sg::StepState host_state_;
  std::int64_t runs_ = 0;
  std::vector<Output*> outputs_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace train::plain
