#include "thread_stack.hpp"

#include <pthread.h>
#include <unwind.h>

#include <array>
#include <cstring>
#include <utility>

#include "trace/hash.hpp"

namespace stepgraph::check {
namespace {

constexpr std::size_t shallow_bytes = 16 << 10;
constexpr std::size_t deep_bytes = 64 << 10;

/// The lowest address and the size.
std::pair<std::uintptr_t, std::size_t> own_stack() {
  static thread_local const auto bounds = [] {
    pthread_attr_t attributes;
    void* lowest = nullptr;
    std::size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &lowest, &size);
      pthread_attr_destroy(&attributes);
    }
    return std::pair{reinterpret_cast<std::uintptr_t>(lowest), size};
  }();
  return bounds;
}

template <std::size_t Bytes>
__attribute__((noinline)) void clear_below() {
  std::array<char, Bytes> unused;
  explicit_bzero(unused.data(), unused.size());
}

}  // namespace

bool is_on_own_stack(std::uint64_t address) {
  const auto [lowest, size] = own_stack();
  return address - lowest < size;
}

bool clear_unused_stack(Depth depth) {
  const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  if (!is_on_own_stack(here) || !is_on_own_stack(here - 2 * deep_bytes)) return false;
  depth == Depth::deep ? clear_below<deep_bytes>() : clear_below<shallow_bytes>();
  return true;
}

std::uint64_t callers_above(std::uint64_t address) {
  std::pair<std::uint64_t, std::uint64_t> walk{address, 0};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        auto& [lowest, hash] = *static_cast<decltype(walk)*>(data);
        const std::uint64_t stack_pointer = _Unwind_GetCFA(context);
        if (stack_pointer > lowest)
          hash = trace::hash_mix(trace::hash_mix(hash, stack_pointer), _Unwind_GetIP(context));
        return _URC_NO_REASON;
      },
      &walk);
  return walk.second;
}

}  // namespace stepgraph::check
