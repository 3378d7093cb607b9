// Nothing of PyTorch is linked, so that one build serves its releases. Functions are found by their
// symbols, and each miss is recorded.
#include "torch.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <utility>

#include "imports.hpp"
#include "injection.hpp"
#include "python.hpp"
#include "thread_stack.hpp"

namespace stepgraph::check {
namespace {

using record::find_symbol;
using trace::Event;
using trace::Kind;

struct TorchThread {
  int operators = 0;     // Those that it is inside of.
  bool is_tidy = false;  // Whether the last one's entry could clear the stack.
  bool has_left_pointers = true;
  std::uint64_t autograd_nodes = 0;
};
thread_local TorchThread torch_thread;

// The caching allocator reuses memory without telling the driver, but reports each block to
// c10::reportMemoryUsageToProfiler, which lies in another library.

struct Device {
  std::int8_t type;
  std::int8_t index;
};
void (*report_to_profiler)(void*, std::int64_t, std::size_t, std::size_t, Device) = nullptr;

void report_block(void* block, std::int64_t change, std::size_t used, std::size_t held,
                  Device device) {
  Event event;
  event.kind = change > 0 ? Kind::block_allocate : Kind::block_free;
  event.address = reinterpret_cast<std::uintptr_t>(block);
  event.bytes = change > 0 ? change : 0;
  event.device = static_cast<std::uint8_t>(device.index);
  add_event(std::move(event));
  report_to_profiler(block, change, used, held, device);
}

bool follow_blocks(void* library) {
  constexpr const char* symbol = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
  return find_symbol(library, symbol, report_to_profiler) &&
         redirect_imports(symbol, reinterpret_cast<void*>(report_to_profiler),
                          reinterpret_cast<void*>(&report_block), "libc10_cuda");
}

// Operators and Optimizer.step announce themselves to the callbacks of at::RecordFunction.

/// As at::RecordFunctionCallback.
struct Callback {
  std::unique_ptr<char> (*begin)(const void* function);
  void (*end)(const void* function, void* context);
  double sampled_share = 1;
  std::array<bool, 10> scopes{};
  std::array<bool, 3> needs{};
};
constexpr std::size_t operator_scope = 0;
constexpr std::size_t user_scope = 7;

const char* (*name_of_function)(const void*) = nullptr;
std::uint64_t (*count_autograd_nodes)() = nullptr;
std::atomic<bool> has_optimizer = false;

std::unique_ptr<char> begin_operator(const void*) {
  ++torch_thread.operators;
  const bool is_deep = std::exchange(torch_thread.has_left_pointers, false);
  torch_thread.is_tidy = clear_unused_stack(is_deep ? Depth::deep : Depth::shallow);
  return nullptr;
}

void end_operator(const void*, void*) {
  torch_thread.operators = std::max(0, torch_thread.operators - 1);
}

bool is_optimizer_step(const void* function) {
  return std::string_view{name_of_function(function)}.starts_with("Optimizer.step#");
}

std::unique_ptr<char> begin_scope(const void* function) {
  if (!is_optimizer_step(function)) return nullptr;
  has_optimizer = true;
  call_python("begin_optimizer_step");
  return nullptr;
}

void end_scope(const void* function, void*) {
  if (!is_optimizer_step(function)) return;
  Event event;
  event.kind = Kind::optimizer_end;
  add_event(std::move(event));
}

bool follow_operators(void* library) {
  std::uint64_t (*add_callback)(Callback) = nullptr;
  if (!find_symbol(library, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
                   add_callback) ||
      !find_symbol(library, "_ZNK2at14RecordFunction4nameEv", name_of_function) ||
      !find_symbol(library, "_ZN2at15sequence_number4peekEv", count_autograd_nodes)) {
    return false;
  }
  Callback operators{&begin_operator, &end_operator};
  operators.scopes[operator_scope] = true;
  add_callback(operators);
  Callback scopes{&begin_scope, &end_scope};
  scopes.scopes[user_scope] = true;
  add_callback(scopes);
  return true;
}

// Each random operator takes its seed and offset from CUDAGeneratorImpl::philox_cuda_state. The
// size of its result varies by release, so the result's hidden address is passed on as it is.

std::uint64_t* (*philox_state)(std::uint64_t* result, void* generator, std::uint64_t) = nullptr;
void* const* (*default_generator)(std::int8_t device) = nullptr;

std::uint64_t* report_draw(std::uint64_t* result, void* generator, std::uint64_t count) {
  philox_state(result, generator, count);
  Event event;
  event.kind = Kind::random_draw;
  event.value = result[1];
  if (generator != *default_generator(-1)) event.flags = trace::flag::unprepared;
  add_event(std::move(event), true);
  return result;
}

bool follow_generators([[maybe_unused]] void* library) {
#ifdef __x86_64__
  constexpr const char* symbol = "_ZN2at17CUDAGeneratorImpl17philox_cuda_stateEm";
  return find_symbol(library, symbol, philox_state) &&
         find_symbol(library, "_ZN2at4cuda6detail23getDefaultCUDAGeneratorEa", default_generator) &&
         redirect_imports(symbol, reinterpret_cast<void*>(philox_state),
                          reinterpret_cast<void*>(&report_draw));
#else
  return false;  // Elsewhere that address is not the first argument.
#endif
}

}  // namespace

void follow_torch() {
  static std::atomic<bool> is_followed = false;
  if (is_followed) return;
  void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library || is_followed.exchange(true)) return;
  if (!follow_blocks(library)) {
    add_text(Kind::problem,
             "this PyTorch's allocator could not be followed, so tensors cannot be told apart");
  }
  if (!follow_operators(library)) {
    add_text(Kind::problem, "this PyTorch's operators and optimizers could not be followed");
  }
  if (!follow_generators(library)) add_text(Kind::limit, "which generator PyTorch draws from");
}

bool is_in_operator() { return torch_thread.operators > 0; }

std::uint32_t torch_flags() {
  if (!count_autograd_nodes) return 0;
  torch_thread.has_left_pointers = true;
  const std::uint64_t nodes = count_autograd_nodes();
  const bool has_new_nodes = std::exchange(torch_thread.autograd_nodes, nodes) != nodes;
  return (has_new_nodes ? trace::flag::differentiated : 0) |
         (torch_thread.operators > 0 && torch_thread.is_tidy ? trace::flag::tidy : 0);
}

void record_optimizer_settings() {
  if (has_optimizer) call_python("record_settings");
}

}  // namespace stepgraph::check
