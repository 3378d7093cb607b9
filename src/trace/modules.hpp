// The ELF files that are loaded into this process.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stepgraph::trace {

struct Module {
  std::string path;
  std::uintptr_t bias = 0;  ///< Address in memory minus address in the file.
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool contains(std::uintptr_t address) const { return address >= begin && address < end; }
};

std::vector<Module> loaded_modules();

/// The module that holds `address`; one with an empty path if there is none.
Module module_at(const void* address);

}  // namespace stepgraph::trace
