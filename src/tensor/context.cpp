#include "stepgraph/context.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "stepgraph/error.hpp"
#include "tensor/internals.hpp"
#include "tensor/ports/exchange.hpp"

namespace stepgraph {
namespace {

using detail::HostCall;

std::shared_ptr<detail::Device> open_device(const ContextOptions& options) {
  detail::require_outside_body("making a Context");
  const ledger::Settings settings =
      options.allocator ? ledger::parse_settings(*options.allocator, "ContextOptions::allocator")
                        : ledger::settings_from([](const char* name) { return std::getenv(name); });
  if (options.deadline && !(options.deadline->count() > 0)) {
    throw UsageError{"a deadline must be more than 0 s"};
  }
  const cuda::DeviceGuard guard{options.device};
  return std::make_shared<detail::Device>(options.device, options.stream, settings,
                                          options.deadline);
}

ContextOptions on_device(int device) {
  ContextOptions options;
  options.device = device;
  return options;
}

}  // namespace

std::string detail::tag_of(const Label& label) {
  if (label.tag == temporaries_tag || label.tag == internal_tag) {
    throw UsageError{fmt::format("the tag '{}' is the library's own", label.tag)};
  }
  return label.tag.empty() ? default_tag : label.tag;
}

const std::shared_ptr<detail::Exchange>& ContextInternals::exchange(Context& context) {
  if (!context.exchange_) context.exchange_ = std::make_shared<detail::Exchange>(context.state_);
  return context.exchange_;
}

Context::Context(int device) : Context{on_device(device)} {}

Context::Context(const ContextOptions& options) : Context{open_device(options)} {}

Context::Context(std::shared_ptr<detail::Device> device)
    : Queue{*device, nullptr, device->stream()}, state_{std::move(device)} {}

Context::~Context() {
  if (state_) state_->release_all();
}

void Context::lock() { state_->take(state_->turn(), "work for a Context"); }

void Context::unlock() noexcept { state_->turn().unlock(); }

AnyTensor Context::allocate(DType dtype, const Shape& shape, const Label& label) {
  const HostCall scope{*state_, "allocating a lasting tensor (the Frame makes temporaries)"};
  const std::size_t bytes = static_cast<std::size_t>(shape.size()) * size_of(dtype);
  return TensorInternals::make(state_->allocate(bytes, label.name, detail::tag_of(label)), dtype,
                               shape);
}

void Context::synchronize() {
  const HostCall scope{*state_, "Context::synchronize"};
  state_->waiter().wait_for_stream();
  state_->release_finished();
}

void Context::upload_bytes(const AnyTensor& to, const void* from, std::size_t count) {
  const HostCall scope{*state_, "Context::upload (use an Input)"};
  if (count != static_cast<std::size_t>(to.size())) {
    throw UsageError{fmt::format("cannot upload {} elements to {}, which has {}", count,
                                 TensorInternals::storage(to).describe(), to.size())};
  }
  synchronize();  // A pageable copy would wait too, but with no deadline.
  cuda::check(cudaMemcpyAsync(to.data(), from, to.bytes(), cudaMemcpyDefault, stream()), "upload");
  synchronize();
  TensorInternals::rewritten(to);
}

void Context::download_bytes(void* to, const AnyTensor& from) {
  const HostCall scope{*state_, "Context::download (use an Output)"};
  synchronize();  // A pageable copy would wait too, but with no deadline.
  call({from}, {}, [&](cudaStream_t on) {
    cuda::check(cudaMemcpyAsync(to, from.data(), from.bytes(), cudaMemcpyDefault, on), "download");
  });
  synchronize();
}

void Context::register_view(const AnyTensor& tensor) {
  const HostCall scope{*state_, "Context::register_memory"};
  state_->registered()[tensor.data()] = TensorInternals::storage(tensor).shared_from_this();
}

void Context::register_scratch(const void* memory, std::size_t bytes) {
  const HostCall scope{*state_, "Context::register_scratch"};
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  detail::Device::Scratch scratch{bytes, std::nullopt};
  if (const auto tensor = state_->pool().storage_at(address)) {
    if (bytes > 0 && state_->pool().storage_at(address + bytes - 1) != tensor) {
      throw UsageError{fmt::format("{} bytes of scratch reach past {}", bytes, tensor->describe())};
    }
    scratch.tensor = tensor;
  } else {
    view(const_cast<void*>(memory), DType::byte, {bytes});  // Throws unless a kernel can reach it.
  }
  state_->scratch()[memory] = scratch;
}

void Context::unregister_memory(const void* memory) {
  const HostCall scope{*state_, "Context::unregister_memory"};
  if (state_->registered().erase(memory) + state_->scratch().erase(memory) == 0) {
    throw UsageError{fmt::format("no memory is registered at {}", memory)};
  }
}

MemoryStats Context::memory() const { return state_->pool().stats(); }

void Context::release_unused() {
  const HostCall scope{*state_, "Context::release_unused"};
  synchronize();
  if (exchange_) exchange_->staging().release_unused();
  state_->pool().release_unused();
}

std::vector<std::string> Context::tags() const { return state_->pool().tags(); }

void Context::pause(const std::string& tag, Contents contents) {
  const HostCall scope{*state_, "Context::pause", HostCall::When::between_iterations};
  state_->require_outside_break("Context::pause");
  state_->pool().pause(tag, contents);
}

void Context::resume(const std::string& tag) {
  const HostCall scope{*state_, "Context::resume"};
  state_->pool().resume(tag);
}

void Context::record_history(const HistoryOptions& options) {
  const HostCall scope{*state_, "Context::record_history"};
  state_->pool().record_history(options);
}

std::string Context::write_snapshot(const std::string& path) {
  const HostCall scope{*state_, "Context::write_snapshot"};
  return state_->pool().write_snapshot(path);
}

void Context::declare_rewritten(const AnyTensor& tensor) {
  const HostCall scope{*state_, "Context::declare_rewritten"};
  tensor.data();  // Throws while the tensor is still paused.
  TensorInternals::rewritten(tensor);
}

}  // namespace stepgraph
