#pragma once

#include <nanobind/nanobind.h>

namespace stepgraph::python {

/// Adds `has_entries(tables, keys, values, absent)`: whether each dict has that very value under
/// its key. `absent` is the value of a key that is not there. And adds
/// `probes_give(probe, owners, values)`: whether `probe(owner)` equals the value for each.
void bind_entries(nanobind::module_& module);

}  // namespace stepgraph::python
