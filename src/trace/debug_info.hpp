// What the DWARF in one ELF file says about code addresses and about kernels' parameters.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trace/kernel.hpp"
#include "trace/libdw.hpp"
#include "trace/stack.hpp"

namespace stepgraph::trace {

class DebugInfo {
 public:
  /// Without libdw, the file or its DWARF, nothing is known.
  explicit DebugInfo(const std::string& path);
  ~DebugInfo();
  DebugInfo(const DebugInfo&) = delete;
  DebugInfo& operator=(const DebugInfo&) = delete;

  bool present() const { return dwarf_ != nullptr; }
  /// Function, file and line at `address`: inlined calls first, then the function that holds them.
  std::vector<StackFrame> frames_at(std::uint64_t address);
  /// The fields of the kernel whose host function is at `address`, if they fit `parameters`.
  std::optional<std::vector<Field>> fields_at(std::uint64_t address,
                                              const std::vector<Parameter>& parameters);

 private:
  struct Unit {
    Dwarf_Die die;
    std::vector<Dwarf_Die> functions;  // Those that have code. Filled on first use.
  };

  Unit* unit_at(std::uint64_t address);
  std::optional<Dwarf_Die> function_at(Unit& unit, std::uint64_t address) const;
  void collect_functions(Dwarf_Die scope, std::vector<Dwarf_Die>& functions) const;

  const Libdw* dw_ = libdw();
  int file_ = -1;
  Dwarf* dwarf_ = nullptr;
  std::vector<Unit> units_;
};

}  // namespace stepgraph::trace
