// Most guards are entries of dicts. A call checks thousands, at a third of the cost of `map`.
#include "entries.hpp"

namespace stepgraph::python {
namespace {

namespace nb = nanobind;

bool has_entries(const nb::list& tables, const nb::list& keys, const nb::list& values,
                 nb::handle absent) {
  const auto count = static_cast<Py_ssize_t>(tables.size());
  if (keys.size() != tables.size() || values.size() != tables.size())
    throw nb::value_error("each dict needs one key and one value");
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* found =
        PyDict_GetItemWithError(PyList_GET_ITEM(tables.ptr(), i), PyList_GET_ITEM(keys.ptr(), i));
    if (found == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error{};
    if ((found != nullptr ? found : absent.ptr()) != PyList_GET_ITEM(values.ptr(), i)) return false;
  }
  return true;
}

}  // namespace

void bind_entries(nb::module_& module) { module.def("has_entries", has_entries); }

}  // namespace stepgraph::python
