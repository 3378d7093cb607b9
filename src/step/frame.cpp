#include "stepgraph/frame.hpp"

#include <fmt/format.h>

#include "record/watch.hpp"
#include "step/body_call.hpp"
#include "step/capture/uploads.hpp"
#include "stepgraph/error.hpp"
#include "tensor/internals.hpp"
#include "trace/hash.hpp"

namespace stepgraph {
namespace {

AnyTensor temporary(detail::BodyRun& body, DType dtype, const Shape& shape, const Label& label) {
  if (!label.tag.empty()) {
    throw UsageError{"a temporary cannot have the tag '" + label.tag +
                     "'; only lasting tensors do"};
  }
  const std::size_t bytes = static_cast<std::size_t>(shape.size()) * size_of(dtype);
  return TensorInternals::make(body.allocate(bytes, label.name), dtype, shape);
}

}  // namespace

Frame::Frame(detail::BodyRun& run, detail::BodyCall& call)
    : Queue{run.device(), &run, run.device().stream()},
      call_{&call},
      iteration_{call.step.device_state[offsetof(StepState, iteration) / sizeof(std::int64_t)]} {}

AnyTensor Frame::allocate(DType dtype, const Shape& shape, const Label& label) {
  return temporary(body(), dtype, shape, label);
}

const Key& Frame::key() const { return call_->key; }

Random Frame::random() { return body().random(); }

Fork Frame::fork() {
  const cuda::DeviceGuard guard{device()};
  return {body().shared_from_this(), body().open_fork()};
}

void Frame::upload_bytes(const AnyTensor& to, const void* from, std::size_t count) {
  const detail::Storage& target = TensorInternals::storage(to);
  if (count != static_cast<std::size_t>(to.size())) {
    throw UsageError{fmt::format("cannot upload {} elements to {}, which has {}", count,
                                 target.describe(), to.size())};
  }
  if (count == 0) return;
  const stepgraph::record::Mute mute;
  QueueInternals::call(*this, {}, {to}, [&](cudaStream_t on) {
    const auto staged = call_->step.exchange->staging().copy_of(
        {static_cast<const std::byte*>(from), to.bytes()}, body().device());
    cuda::check(cudaMemcpyAsync(to.data(), detail::address_of<void>(*staged), to.bytes(),
                                cudaMemcpyDefault, on),
                "upload");
    body().with_log([&](detail::CaptureLog& log) {
      log.stand_in_for_last(
          on, detail::describe_upload(reinterpret_cast<std::uintptr_t>(to.data()), to.bytes()));
      if (!log.notes().first_upload) log.notes().first_upload = target.describe();
    });
  });
}

void Frame::record(cudaEvent_t event) {
  const Call scope{*this};
  const unsigned flags = body().is_captured() ? cudaEventRecordExternal : cudaEventRecordDefault;
  cuda::check(cudaEventRecordWithFlags(event, stream(), flags), "record an event");
  body().note_recorded(event);
  // Checks take a changing host address for garbage, so they are given a hash of it.
  const std::uint64_t identity = trace::hash_mix(0, reinterpret_cast<std::uintptr_t>(event));
  body().with_log([&](detail::CaptureLog& log) {
    log.stand_in_for_last(stream(), stepgraph::record::describe_call(
                                        "_Z6recordm", {identity | std::uint64_t{1} << 62U}));
  });
}

void Frame::run_if(const Tensor<std::int32_t>& condition, const Arm& then, const Arm& otherwise) {
  run_branch(condition, then, otherwise, false);
}

void Frame::run_while(const Tensor<std::int32_t>& condition, const Arm& body) {
  run_branch(condition, body, {}, true);
}

void Frame::run_eagerly(const Break& part, std::initializer_list<AnyTensor> tensors) {
  if (!part.state_) throw UsageError{"the Break was moved from"};
  const cuda::DeviceGuard guard{device()};
  call_->run_break(body(), [&] {
    const Call scope{*this};
    return detail::Interruption{part.state_, tensors};
  }());
}

void Frame::section(const std::string& name) {
  if (call_->step.is_profiling) {  // It counts the nodes, which is too dear for every capture.
    body().with_log([&](detail::CaptureLog& log) { log.set_section(name); });
  }
  detail::Exchange& exchange = *call_->step.exchange;
  if (!exchange.waiter().has_deadline()) return;
  const Call scope{*this};
  exchange.enqueue_mark(stream(), name);
}

Fork::Fork(std::shared_ptr<detail::BodyRun> run, int index)
    : Queue{run->device(), run.get(), run->stream_of(index)}, run_{std::move(run)}, index_{index} {}

// A join that fails here is tried again at the end of the body, which reports it.
Fork::~Fork() {
  if (run_) cuda::clean_up_on(device(), [this] { run_->join(index_); });
}

void Fork::join() {
  const cuda::DeviceGuard guard{device()};
  if (run_) run_->join(index_);
}

AnyTensor Fork::allocate(DType dtype, const Shape& shape, const Label& label) {
  return temporary(*run_, dtype, shape, label);
}

void Fork::require_open() const {
  if (!run_ || !run_->is_open(index_)) throw UsageError{"the fork was joined, or moved from"};
}

}  // namespace stepgraph
