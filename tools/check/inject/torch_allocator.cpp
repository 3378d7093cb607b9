// Follows the lives of PyTorch's tensors.
//
// Its caching allocator reuses memory without telling the driver, yet whether a tensor was made in
// this step is exactly what tells a temporary from lasting state. The allocator reports each block
// to a profiler function in another library, so that one entry of its import table is redirected.
// If a release drops that function, the rules fall back on the order of reads and writes.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <span>

#include "injection.hpp"

namespace stepgraph::check {
namespace {

// c10::reportMemoryUsageToProfiler(void*, long, size_t, size_t, c10::Device)
constexpr const char* report_symbol = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";

struct Device {
  std::int8_t type;
  std::int8_t index;
};
void (*report_to_profiler)(void*, std::int64_t, std::size_t, std::size_t, Device) = nullptr;

void report(void* block, std::int64_t change, std::size_t used, std::size_t held, Device device) {
  if (record::Recorder* target = recorder()) {
    trace::Event event;
    event.kind = change > 0 ? trace::Kind::block_allocate : trace::Kind::block_free;
    event.address = reinterpret_cast<std::uintptr_t>(block);
    event.bytes = change > 0 ? change : 0;
    event.device = static_cast<std::uint8_t>(device.index);
    target->add(std::move(event), false);
  }
  report_to_profiler(block, change, used, held, device);
}

/// The slot through which `library` calls `symbol`, or null.
void** import_slot(const link_map& library, const char* symbol) {
  const auto entry = [&](ElfW(Sxword) tag) -> std::uintptr_t {
    for (const ElfW(Dyn)* item = library.l_ld; item->d_tag != DT_NULL; ++item) {
      if (item->d_tag == tag) return item->d_un.d_val;
    }
    return 0;
  };
  // glibc has made these addresses absolute.
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(entry(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(entry(DT_STRTAB));
  if (!symbols || !names || entry(DT_SYMTAB) < library.l_addr) return nullptr;
  for (const auto& [table, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    const std::span relocations{reinterpret_cast<const ElfW(Rela)*>(entry(table)),
                                entry(size) / sizeof(ElfW(Rela))};
    for (const auto& relocation : relocations) {
      if (std::strcmp(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name, symbol) == 0) {
        return reinterpret_cast<void**>(library.l_addr + relocation.r_offset);
      }
    }
  }
  return nullptr;
}

}  // namespace

void follow_torch_allocator() {
  void* library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  link_map* map = nullptr;
  if (!library || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return;
  void** slot = import_slot(*map, report_symbol);
  if (!slot || !record::find_symbol(library, report_symbol, report_to_profiler)) return;
  const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(slot) & ~(page_size - 1);
  if (mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ | PROT_WRITE) != 0) return;
  *slot = reinterpret_cast<void*>(&report);
}

}  // namespace stepgraph::check
