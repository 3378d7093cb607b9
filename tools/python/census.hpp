#pragma once

#include <nanobind/nanobind.h>

namespace stepgraph::python {

/// Adds `Objects`, a list of all that the interpreter's collector knows, to be searched by address.
void bind_census(nanobind::module_& module);

}  // namespace stepgraph::python
