// stepgraph's pool behind PyTorch's pluggable allocator. Only the Python package calls it.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "memory/device.hpp"
#include "memory/storage.hpp"

namespace {

namespace sg = stepgraph;
using sg::detail::Device;

struct State {
  std::mutex mutex;
  std::map<int, std::shared_ptr<Device>> devices;
  std::map<void*, std::shared_ptr<sg::detail::Storage>> blocks;
  /// Not per thread, because PyTorch runs a captured backward pass on a thread of its own.
  std::string tag;

  Device& device(int ordinal) {
    std::shared_ptr<Device>& known = devices[ordinal];
    if (!known) {
      const auto settings = sg::ledger::settings_from([](auto name) { return std::getenv(name); });
      known = std::make_shared<Device>(ordinal, std::nullopt, settings, std::nullopt);
    }
    return *known;
  }
};

State& shared_state() {
  static auto* const state = new State;  // PyTorch frees memory after static objects have gone.
  return *state;
}

/// Returns null, or the message of what `work` threw.
template <class Work>
const char* on_device(int ordinal, const Work& work) noexcept {
  thread_local std::string message;
  try {
    State& state = shared_state();
    const std::lock_guard lock{state.mutex};
    const sg::cuda::DeviceGuard guard{ordinal};
    work(state, state.device(ordinal));
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

/// PyTorch's interface has no way to pass a message on.
void report(const char* error) {
  if (error != nullptr) std::fprintf(stderr, "stepgraph: %s\n", error);
}

bool has_tag(Device& device, const char* tag) {
  const std::vector<std::string> tags = device.pool().tags();
  return std::ranges::count(tags, tag) > 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Later allocations get this tag. It also makes the pool, which a capture would not allow.
const char* stepgraph_select(int ordinal, const char* tag) {
  return on_device(ordinal, [&](State& state, Device&) { state.tag = tag; });
}

void* stepgraph_allocate(std::size_t bytes, int ordinal, cudaStream_t /*stream*/) {
  void* address = nullptr;
  report(on_device(ordinal, [&](State& state, Device& device) {
    auto block = device.allocate(bytes, "a PyTorch segment", state.tag);
    void* first = block->use({0, bytes}, sg::detail::Access::write);
    state.blocks.emplace(first, std::move(block));
    address = first;
  }));
  return address;
}

// Like cudaFree, releasing waits for the device, on which PyTorch relies.
void stepgraph_free(void* address, std::size_t /*bytes*/, int ordinal, cudaStream_t /*stream*/) {
  report(on_device(ordinal, [&](State& state, Device& device) {
    state.blocks.erase(address);
    device.pool().release_unused();
  }));
}

const char* stepgraph_pause(int ordinal, const char* tag, int keeps) {
  return on_device(ordinal, [&](State&, Device& device) {
    const auto contents = keeps != 0 ? sg::Contents::keep : sg::Contents::drop;
    if (has_tag(device, tag)) device.pool().pause(tag, contents);
  });
}

const char* stepgraph_resume(int ordinal, const char* tag) {
  return on_device(ordinal, [&](State&, Device& device) {
    if (has_tag(device, tag)) device.pool().resume(tag);
  });
}

/// Where the host has the copy of a paused `address`, or null. It stays until `*hold` is dropped.
void* stepgraph_hold_backup(int ordinal, const void* address, void** hold) {
  void* copy = nullptr;
  report(on_device(ordinal, [&](State&, Device& device) {
    auto backup = device.pool().backup_at(reinterpret_cast<std::uintptr_t>(address));
    if (!backup) return;
    *hold = new std::shared_ptr<std::byte>{backup};
    copy = backup.get();
  }));
  return copy;
}

void stepgraph_drop_backup(void* hold) { delete static_cast<std::shared_ptr<std::byte>*>(hold); }
}
#pragma GCC visibility pop
