#include "stepgraph/queue.hpp"

#include <fmt/format.h>

#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {

using detail::BodyRun;

Queue::Queue(detail::Device& home, BodyRun* body, cudaStream_t stream)
    : device_{home.ordinal()}, stream_{stream}, home_{&home}, body_{body} {}

Queue::Call::Call(Queue& queue, detail::Operation kind, detail::Source source) : queue_{queue} {
  queue.require_open();
  queue.lock();
  try {
    switched_device_ = cuda::enter_device(queue.device_);
    outer_ = BodyRun::begin_operation(queue.body_, queue.home_, queue.stream_, kind, source);
  } catch (...) {
    if (switched_device_) cuda::leave_device();
    queue.unlock();
    throw;
  }
}

Queue::Call::~Call() {
  BodyRun::end_operation(outer_);
  if (switched_device_) cuda::leave_device();
  queue_.unlock();
}

AnyTensor Queue::empty(DType dtype, const Shape& shape, const Label& label) {
  require_open();
  return allocate(dtype, shape, label);
}

AnyTensor Queue::view(void* memory, DType dtype, const Shape& shape, std::string name,
                      std::shared_ptr<void> owner) {
  const cuda::DeviceGuard guard{device_};
  cudaPointerAttributes attributes{};
  cuda::check(cudaPointerGetAttributes(&attributes, memory), "look up a pointer");
  const char* problem = nullptr;
  if (attributes.type == cudaMemoryTypeUnregistered) {
    problem = "it is not device, managed or pinned memory";
  } else if (attributes.type == cudaMemoryTypeDevice && attributes.device != device_) {
    problem = "it is on another GPU";
  } else if (reinterpret_cast<std::uintptr_t>(memory) % size_of(dtype) != 0) {
    problem = "it is not aligned for its element type";
  }
  if (problem != nullptr) throw UsageError{fmt::format("cannot view {}: {}", memory, problem)};
  const std::size_t bytes = static_cast<std::size_t>(shape.size()) * size_of(dtype);
  auto storage =
      std::make_shared<detail::BorrowedStorage>(std::move(name), memory, bytes, std::move(owner));
  if (home_ != nullptr) storage->note_user(*home_);
  return TensorInternals::make(std::move(storage), dtype, shape);
}

void Queue::launch_kernel(const void* kernel, dim3 grid, dim3 block, SharedBytes shared,
                          void** arguments, bool starts_early) {
  cuda::check(cudaLaunchKernel(kernel, grid, block, arguments, shared.bytes, stream_),
              "launch a kernel");
  BodyRun* body = BodyRun::here().body;
  if (body == nullptr || !starts_early) return;
  body->with_declarations([&](auto& declared) { declared.allow_early_start(kernel); });
}

void Queue::declare(const Operand& operand, detail::Access access) {
  if (operand.tensor_) operand.tensor_.address(access);
  const ByteRange range = operand.range_;
  if (range.begin == nullptr) return;
  // Such a range would conflict with nothing.
  if (range.bytes > ~reinterpret_cast<std::uintptr_t>(range.begin)) {
    throw UsageError{fmt::format("a ByteRange of {} bytes at {} passes the end of memory",
                                 range.bytes, range.begin)};
  }
  BodyRun* body = BodyRun::here().body;
  if (body == nullptr) return;
  body->with_declarations(
      [&](auto& declared) { declared.touch(range.begin, range.bytes, access, nullptr); });
}

}  // namespace stepgraph
