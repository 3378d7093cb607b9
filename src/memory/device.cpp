#include "memory/device.hpp"

#include <fmt/format.h>

#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"
#include "stepgraph/tensor.hpp"

namespace stepgraph::detail {
namespace {

cudaStream_t checked(cudaStream_t borrowed, int ordinal) {
  if (borrowed == nullptr || borrowed == cudaStreamLegacy || borrowed == cudaStreamPerThread) {
    throw UsageError{
        "a Context cannot borrow a default stream: create one, or let it make its own"};
  }
  int owner = 0;
  cuda::check(cudaStreamGetDevice(borrowed, &owner), "use the borrowed stream");
  if (owner != ordinal) {
    throw UsageError{fmt::format("the borrowed stream is of GPU {}, not {}", owner, ordinal)};
  }
  return borrowed;
}

class LastingStorage final : public Storage {
 public:
  LastingStorage(std::shared_ptr<Device> device, const std::string& name, std::size_t bytes)
      : Storage{name, bytes}, device_{std::move(device)} {}
  LastingStorage(const LastingStorage&) = delete;
  LastingStorage& operator=(const LastingStorage&) = delete;
  ~LastingStorage() override {
    if (place_.region != nullptr) device_->pool().free(place_);
  }

  void allocate(const std::string& tag) { place_ = device_->pool().allocate(*this, tag); }

  std::byte* use(ledger::Range part, Access access) override {
    Body* body = Body::current();
    // Outside a step, a write or a raw address may be how dropped contents get refilled.
    const bool needs_contents = body != nullptr || access == Access::read;
    const std::string problem = device_->pool().obstacle(place_, part, needs_contents);
    if (!problem.empty()) throw_freed_memory(describe() + problem);
    if (body != nullptr) body->retain(*this);
    return place_.address;
  }

  void rewritten(ledger::Range part) override { device_->pool().rewritten(place_, part); }

  std::string obstacle() const override {
    const std::string problem = device_->pool().obstacle(place_, {0, bytes()}, true);
    return problem.empty() ? problem : describe() + problem;
  }

 private:
  std::shared_ptr<Device> device_;
  Pool::Place place_;
};

std::recursive_mutex& turn_outside_body(Device& device, std::string_view what) {
  require_outside_body(what);
  return device.turn();
}

}  // namespace

Device::Device(int ordinal, std::optional<cudaStream_t> borrowed, const ledger::Settings& settings,
               std::optional<cuda::Waiter::Seconds> deadline)
    : ordinal_{ordinal},
      own_stream_{borrowed ? nullptr : cuda::make_stream()},
      stream_{borrowed ? checked(*borrowed, ordinal) : own_stream_.get()},
      waiter_{ordinal, stream_, turn_, deadline},
      pool_{ordinal, stream_, waiter_, settings} {}

// Unmapping does not wait by itself. A borrowed stream may be gone by now, so wait for the device.
Device::~Device() {
  cuda::clean_up_on(ordinal_, [this] {
    cuda::ignore(own_stream_ ? cudaStreamSynchronize(stream_) : cudaDeviceSynchronize());
  });
}

const Device::SideStream& Device::side_stream(std::size_t depth, std::size_t index) {
  SideStream& side = side_streams_[{depth, index}];
  if (!side.stream) side = {cuda::make_stream(), cuda::make_event()};
  return side;
}

void Device::require_outside_break(std::string_view what) const {
  if (!in_break_) return;
  throw UsageError{
      fmt::format("{} is not allowed inside a Break, while an iteration is under way", what)};
}

std::shared_ptr<Storage> Device::allocate(std::size_t bytes, const std::string& name,
                                          const std::string& tag) {
  auto storage = std::make_shared<LastingStorage>(shared_from_this(), name, bytes);
  storage->allocate(tag);
  return storage;
}

HostCall::HostCall(Device& device, std::string_view what)
    : turn_{turn_outside_body(device, what)}, guard_{device.ordinal()} {}

void require_outside_body(std::string_view what) {
  if (Body::current() == nullptr) return;
  throw UsageError{fmt::format(
      "{} is not allowed inside a step's body, whose host code does not run on replay", what)};
}

}  // namespace stepgraph::detail
