#include "pageable.hpp"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <ranges>

#include "imports.hpp"
#include "record/host_buffers.hpp"
#include "thread_stack.hpp"
#include "trace/modules.hpp"

namespace stepgraph::check {
namespace {

struct Followed {
  std::atomic<std::uint64_t> address = 0;
  std::atomic<bool> freed = false;
  std::uint64_t callers = 0;  // 0 unless it is on a stack.
};

// Of a fixed size, because free() reads it with no lock.
std::array<Followed, 64> followed;
std::mutex followed_mutex;

void note_freed(std::uint64_t first, std::size_t bytes) {
  for (Followed& entry : followed) {
    if (entry.address.load(std::memory_order_relaxed) - first < bytes) entry.freed = true;
  }
}

// An executable that is not position-independent may lend its own import of `free` as that
// function's address. These go past it, and would otherwise call themselves.
void (*real_free)(void*) = nullptr;
void* (*real_realloc)(void*, std::size_t) = nullptr;

/// The first definition in the order of loading, which is an allocator that was preloaded, or
/// libc's.
void* definition_of(const char* name) {
  for (const trace::Module& module : trace::loaded_modules() | std::views::drop(1)) {
    void* library = dlopen(module.path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    void* found = library ? dlsym(library, name) : nullptr;
    if (found && module.contains(reinterpret_cast<std::uintptr_t>(found))) return found;
  }
  return nullptr;
}

template <class Function>
bool redirect(const char* name, Function*& real, Function* replacement) {
  Dl_info place;
  void* symbol = nullptr;
  void* known = dlsym(RTLD_DEFAULT, name);
  dladdr1(known, &place, &symbol, RTLD_DL_SYMENT);
  const bool is_lent = symbol && static_cast<const ElfW(Sym)*>(symbol)->st_shndx == SHN_UNDEF;
  real = reinterpret_cast<Function*>(is_lent ? definition_of(name) : known);
  return real && redirect_imports(name, known, reinterpret_cast<void*>(replacement));
}

void noting_free(void* block) {
  if (block) note_freed(reinterpret_cast<std::uintptr_t>(block), malloc_usable_size(block));
  real_free(block);
}

void* noting_realloc(void* block, std::size_t bytes) {
  const std::size_t had = block ? malloc_usable_size(block) : 0;
  const auto before = reinterpret_cast<std::uintptr_t>(block);
  void* moved = real_realloc(block, bytes);
  if (moved && reinterpret_cast<std::uintptr_t>(moved) != before) note_freed(before, had);
  return moved;
}

}  // namespace

bool follow_pageable(std::uint64_t address) {
  const std::lock_guard lock{followed_mutex};
  const auto address_of = [](const Followed& entry) { return entry.address.load(); };
  auto* entry = std::ranges::find(followed, address, address_of);
  if (entry == followed.end()) entry = std::ranges::find(followed, 0U, address_of);
  if (entry == followed.end()) return false;
  const bool is_new = entry->address.exchange(address) != address;
  entry->freed = false;
  entry->callers = is_on_own_stack(address) ? callers_above(address) : 0;
  // Few programs get here, and only those pay for it.
  if (!is_new || entry->callers != 0) return true;
  redirect("realloc", real_realloc, &noting_realloc);
  return redirect("free", real_free, &noting_free);
}

std::vector<std::uint64_t> take_dead_pageable() {
  const std::lock_guard lock{followed_mutex};
  std::vector<std::uint64_t> dead;
  for (Followed& entry : followed) {
    const std::uint64_t address = entry.address;
    if (address == 0) continue;
    const bool has_returned =
        entry.callers != 0 && is_on_own_stack(address) && callers_above(address) != entry.callers;
    if (entry.freed || has_returned || !record::is_mapped(address, 1))
      dead.push_back(entry.address.exchange(0));
  }
  return dead;
}

}  // namespace stepgraph::check
