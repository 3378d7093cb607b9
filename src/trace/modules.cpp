#include "trace/modules.hpp"

#include <link.h>

#include <algorithm>
#include <filesystem>
#include <span>

namespace stepgraph::trace {

std::vector<Module> loaded_modules() {
  std::vector<Module> modules;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* list) {
        Module module{info->dlpi_name, info->dlpi_addr, UINTPTR_MAX, 0};
        for (const auto& segment : std::span{info->dlpi_phdr, info->dlpi_phnum}) {
          if (segment.p_type != PT_LOAD) continue;
          module.begin = std::min(module.begin, module.bias + segment.p_vaddr);
          module.end = std::max(module.end, module.bias + segment.p_vaddr + segment.p_memsz);
        }
        static_cast<std::vector<Module>*>(list)->push_back(std::move(module));
        return 0;
      },
      &modules);
  for (Module& module : modules) {
    std::error_code ignored;
    if (module.path.empty()) {
      module.path = std::filesystem::read_symlink("/proc/self/exe", ignored);
    } else if (!module.path.starts_with('/')) {
      module.path = std::filesystem::absolute(module.path, ignored);
    }
  }
  return modules;
}

Module module_at(const void* address) {
  for (Module& module : loaded_modules()) {
    if (module.contains(reinterpret_cast<std::uintptr_t>(address))) return std::move(module);
  }
  return {};
}

}  // namespace stepgraph::trace
