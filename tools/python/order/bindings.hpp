#pragma once

#include <nanobind/nanobind.h>

namespace stepgraph::python {

void bind_order(nanobind::module_& module);

}  // namespace stepgraph::python
