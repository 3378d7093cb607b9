#include "trace/libdw.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "trace/modules.hpp"

namespace stepgraph::trace {
namespace {

void* open_library() {
  if (void* system = dlopen("libdw.so.1", RTLD_NOW)) return system;
  const std::filesystem::path self = module_at(reinterpret_cast<const void*>(&libdw)).path;
  const std::filesystem::path folder = self.parent_path();
  // The empty folder leaves the search to the loader: a linked program has the copy on its rpath.
  for (const std::filesystem::path& place :
       {std::filesystem::path{}, folder / "stepgraph", folder / "../lib/stepgraph",
        folder / "../lib64/stepgraph"}) {
    // libdw asks for libelf by name, which a library that is already loaded satisfies.
    if (!dlopen((place / "libstepgraph-elf.so").c_str(), RTLD_NOW)) continue;
    if (void* copy = dlopen((place / "libstepgraph-dw.so").c_str(), RTLD_NOW)) return copy;
  }
  return nullptr;
}

std::optional<Libdw> load() {
  void* library = open_library();
  if (!library) return std::nullopt;
  Libdw dw;
#define STEPGRAPH_LOAD(name)                                                     \
  dw.name = reinterpret_cast<decltype(dw.name)>(dlsym(library, "dwarf_" #name)); \
  if (!dw.name) return std::nullopt;
  STEPGRAPH_LIBDW_FUNCTIONS(STEPGRAPH_LOAD)
#undef STEPGRAPH_LOAD
  return dw;
}

}  // namespace

const Libdw* libdw() {
  static const std::optional<Libdw> loaded = load();
  return loaded ? &*loaded : nullptr;
}

std::vector<Dwarf_Die> Libdw::children(Dwarf_Die die) const {
  std::vector<Dwarf_Die> found;
  Dwarf_Die next;
  for (int status = child(&die, &next); status == 0; status = siblingof(&next, &next)) {
    found.push_back(next);
  }
  return found;
}

std::optional<std::uint64_t> Libdw::number(Dwarf_Die die, unsigned attribute) const {
  Dwarf_Attribute found;
  Dwarf_Word value = 0;
  if (formudata(attr_integrate(&die, attribute, &found), &value) != 0) return std::nullopt;
  return value;
}

std::optional<Dwarf_Die> Libdw::reference(Dwarf_Die die, unsigned attribute) const {
  Dwarf_Attribute found;
  Dwarf_Die target;
  if (!formref_die(attr_integrate(&die, attribute, &found), &target)) return std::nullopt;
  return target;
}

const char* Libdw::text(Dwarf_Die die, unsigned attribute) const {
  Dwarf_Attribute found;
  const char* value = formstring(attr_integrate(&die, attribute, &found));
  return value ? value : "";
}

}  // namespace stepgraph::trace
