// A call checks thousands of guards, and these loops cost a fraction of what `map` does.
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

bool are_equal(PyObject* one, PyObject* other) {
  const int result = PyObject_RichCompareBool(one, other, Py_EQ);
  if (result < 0) throw nb::python_error{};
  return result != 0;
}

/// Whether the keys of a plain dict are the very objects of a list, in their order.
bool has_same_keys(PyObject* table, PyObject* keys) {
  if (!PyDict_CheckExact(table) || !PyList_CheckExact(keys)) return false;
  if (PyDict_GET_SIZE(table) != PyList_GET_SIZE(keys)) return false;
  PyObject* key = nullptr;
  for (Py_ssize_t position = 0, i = 0; PyDict_Next(table, &position, &key, nullptr) != 0; ++i) {
    if (key != PyList_GET_ITEM(keys, i)) return false;
  }
  return true;
}

bool probes_give(nb::handle probe, const nb::list& owners, const nb::list& values) {
  if (values.size() != owners.size()) throw nb::value_error("each owner needs one value");
  const bool lists = probe.is(reinterpret_cast<PyObject*>(&PyList_Type));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(owners.ptr()); ++i) {
    PyObject* owner = PyList_GET_ITEM(owners.ptr(), i);
    PyObject* value = PyList_GET_ITEM(values.ptr(), i);
    if (lists && has_same_keys(owner, value)) continue;
    const nb::object found = nb::steal(PyObject_CallOneArg(probe.ptr(), owner));
    if (!found.is_valid()) throw nb::python_error{};
    if (!are_equal(found.ptr(), value)) return false;
  }
  return true;
}

}  // namespace

void bind_entries(nb::module_& module) {
  module.def("has_entries", has_entries);
  module.def("probes_give", probes_give);
}

}  // namespace stepgraph::python
