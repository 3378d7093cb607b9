#include "step/validate/stack_addresses.hpp"

#include <pthread.h>
#include <sys/auxv.h>

#include <algorithm>

#include "record/graph_reader.hpp"

namespace stepgraph::detail {
namespace {

struct Bounds {
  std::uintptr_t lowest = 0;
  std::uintptr_t end = 0;
};

Bounds stack_of_this_thread() {
  // An unlimited stack is said to reach the next mapping, but others may be made in between.
  constexpr std::size_t most_bytes = std::size_t{64} << 20U;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  const std::uintptr_t end = reinterpret_cast<std::uintptr_t>(lowest) + bytes;
  return {end - std::min(bytes, most_bytes), end};
}

}  // namespace

void level_stack_addresses(std::span<trace::Event> events) {
  thread_local const Bounds stack = stack_of_this_thread();
  const std::uint64_t level = getauxval(AT_RANDOM) / 16 * 16;  // On the first thread's stack.
  for (trace::Event& event : events) {
    if (event.kind != trace::Kind::kernel) continue;
    record::each_word(event, [&](std::uint64_t& word, std::uint32_t) {
      if (word >= stack.lowest && word < stack.end) word = level;
    });
  }
}

}  // namespace stepgraph::detail
