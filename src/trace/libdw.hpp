// libdw, loaded at run time so that a machine without it only loses file names and lines.
#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace stepgraph::trace {

// clang-format off
#define STEPGRAPH_LIBDW_FUNCTIONS(X)                                                         \
  X(begin) X(end) X(get_units) X(haspc) X(ranges) X(child) X(siblingof) X(tag)               \
  X(attr_integrate) X(formudata) X(formstring) X(formref_die) X(getsrc_die) X(lineno)        \
  X(linesrc) X(getsrcfiles) X(filesrc) X(peel_type) X(aggregate_size)
// clang-format on

struct Libdw {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define STEPGRAPH_DECLARE(name) decltype(&dwarf_##name) name = nullptr;
  STEPGRAPH_LIBDW_FUNCTIONS(STEPGRAPH_DECLARE)
#undef STEPGRAPH_DECLARE

  std::vector<Dwarf_Die> children(Dwarf_Die die) const;
  // An attribute of `die`, or of the declaration that it completes.
  std::optional<std::uint64_t> number(Dwarf_Die die, unsigned attribute) const;
  std::optional<Dwarf_Die> reference(Dwarf_Die die, unsigned attribute) const;
  const char* text(Dwarf_Die die, unsigned attribute) const;  ///< "" if there is none.
};

/// The system's libdw, else the copy in `lib/stepgraph/` of this installation, else null.
const Libdw* libdw();

}  // namespace stepgraph::trace
