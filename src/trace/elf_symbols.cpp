#include "trace/elf_symbols.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "trace/kernel.hpp"

namespace stepgraph::trace {
namespace {

/// Empty if the file does not hold that many items there.
template <class Items>
Items read_items(std::ifstream& file, std::uint64_t offset, std::uint64_t count) {
  constexpr std::uint64_t item_size = sizeof(typename Items::value_type);
  const std::streamoff end = file.seekg(0, std::ios::end).tellg();
  const auto size = static_cast<std::uint64_t>(std::max<std::streamoff>(end, 0));
  if (offset > size || count > (size - offset) / item_size) return {};
  Items items(count, typename Items::value_type{});
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(items.data()), static_cast<std::streamsize>(count * item_size));
  return file ? items : Items{};
}

}  // namespace

ElfSymbols::ElfSymbols(const std::string& path) {
  std::ifstream file{path, std::ios::binary};
  const auto header = read_items<std::vector<Elf64_Ehdr>>(file, 0, 1);
  if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0) return;
  const auto sections =
      read_items<std::vector<Elf64_Shdr>>(file, header[0].e_shoff, header[0].e_shnum);
  auto table = std::ranges::find(sections, Elf64_Word{SHT_SYMTAB}, &Elf64_Shdr::sh_type);
  if (table == sections.end()) {
    table = std::ranges::find(sections, Elf64_Word{SHT_DYNSYM}, &Elf64_Shdr::sh_type);
  }
  if (table == sections.end() || table->sh_link >= sections.size()) return;
  const Elf64_Shdr& strings = sections[table->sh_link];
  names_ = read_items<std::string>(file, strings.sh_offset, strings.sh_size);
  for (const Elf64_Sym& symbol : read_items<std::vector<Elf64_Sym>>(
           file, table->sh_offset, table->sh_size / sizeof(Elf64_Sym))) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size > 0 &&
        symbol.st_name < names_.size()) {
      symbols_.push_back({symbol.st_value, symbol.st_size, symbol.st_name});
    }
  }
  std::ranges::sort(symbols_, {}, &Symbol::address);
}

std::string ElfSymbols::function_at(std::uint64_t address) const {
  const auto after = std::ranges::upper_bound(symbols_, address, {}, &Symbol::address);
  if (after == symbols_.begin()) return {};
  const Symbol& symbol = *std::prev(after);
  return address - symbol.address < symbol.size ? demangle(&names_[symbol.name]) : std::string{};
}

std::optional<std::uint64_t> ElfSymbols::find(const std::string& demangled) {
  if (by_name_.empty()) {
    for (const Symbol& symbol : symbols_) by_name_[demangle(&names_[symbol.name])] = symbol.address;
  }
  const auto found = by_name_.find(demangled);
  return found == by_name_.end() ? std::nullopt : std::optional{found->second};
}

}  // namespace stepgraph::trace
