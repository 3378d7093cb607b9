#include "imports.hpp"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

namespace stepgraph::check {
namespace {

struct Request {
  const char* symbol;
  const void* original;
  void* replacement;
  std::string_view file;
  bool done = false;
};

bool overwrite(void** slot, void* value) {
  const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(slot) & ~(page_size - 1);
  if (mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ | PROT_WRITE) != 0) return false;
  *slot = value;
  return true;
}

void redirect_in(std::uintptr_t bias, const ElfW(Dyn) * dynamic, Request& request) {
  const auto entry = [&](ElfW(Sxword) tag) -> std::uintptr_t {
    for (const ElfW(Dyn)* item = dynamic; item->d_tag != DT_NULL; ++item) {
      if (item->d_tag == tag) return item->d_un.d_val;
    }
    return 0;
  };
  // glibc has made these addresses absolute.
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(entry(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(entry(DT_STRTAB));
  if (!symbols || !names || entry(DT_SYMTAB) < bias) return;
  for (const auto& [table, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    const std::span relocations{reinterpret_cast<const ElfW(Rela)*>(entry(table)),
                                entry(size) / sizeof(ElfW(Rela))};
    for (const auto& relocation : relocations) {
      const auto& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (std::strcmp(names + symbol.st_name, request.symbol) != 0) continue;
      // Outside the table of calls, it may be a variable that the program has set anew.
      auto* slot = reinterpret_cast<void**>(bias + relocation.r_offset);
      if (table == DT_JMPREL || *slot == request.original)
        request.done |= overwrite(slot, request.replacement);
    }
  }
}

}  // namespace

bool redirect_imports(const char* symbol, const void* original, void* replacement,
                      std::string_view file) {
  Request request{symbol, original, replacement, file};
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* data) {
        Request& wanted = *static_cast<Request*>(data);
        if (std::string_view{info->dlpi_name}.find(wanted.file) == std::string_view::npos) return 0;
        for (const auto& segment : std::span{info->dlpi_phdr, info->dlpi_phnum}) {
          const auto* dynamic =
              reinterpret_cast<const ElfW(Dyn)*>(info->dlpi_addr + segment.p_vaddr);
          if (segment.p_type == PT_DYNAMIC && dynamic != _DYNAMIC)
            redirect_in(info->dlpi_addr, dynamic, wanted);
        }
        return 0;
      },
      &request);
  return request.done;
}

}  // namespace stepgraph::check
