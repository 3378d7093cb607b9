// The function symbols of an ELF file. This needs no library, so names survive without libdw.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace stepgraph::trace {

class ElfSymbols {
 public:
  /// A file that is missing or malformed has no symbols.
  explicit ElfSymbols(const std::string& path);

  /// The demangled name of the function that holds `address`, or an empty string.
  std::string function_at(std::uint64_t address) const;
  /// The address of the function with this demangled name.
  std::optional<std::uint64_t> find(const std::string& demangled);

 private:
  struct Symbol {
    std::uint64_t address;
    std::uint64_t size;
    std::uint32_t name;
  };

  std::vector<Symbol> symbols_;  // In order of address.
  std::string names_;
  std::unordered_map<std::string, std::uint64_t> by_name_;
};

}  // namespace stepgraph::trace
