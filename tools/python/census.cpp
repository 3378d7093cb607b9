// A program has some 100,000s of objects, and each pass over them misses the cache. This makes one.
#include "census.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace stepgraph::python {
namespace {

namespace nb = nanobind;

class Objects {
 public:
  /// They are held, so that no address is reused.
  Objects() : held_{nb::module_::import_("gc").attr("get_objects")()} {
    addresses_.reserve(held_.size());
    const nb::object partial = nb::module_::import_("functools").attr("partial");
    for (std::size_t i = 0; i < held_.size(); ++i) {
      PyObject* object = PyList_GET_ITEM(held_.ptr(), i);
      if (PyTuple_CheckExact(object)) {
        held_[i] = nb::none();  // One that another thread is building must have no second owner.
        continue;
      }
      addresses_.push_back(object);
      if (PyFunction_Check(object)) {
        if (PyFunction_GET_CLOSURE(object) != nullptr) {
          closures_.emplace_back(PyFunction_GET_CODE(object), object);
        }
        add_arguments(PyFunction_GET_DEFAULTS(object));
        add_arguments(PyFunction_GET_KW_DEFAULTS(object));
      } else if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(partial.ptr()))) {
        add_arguments(nb::getattr(object, "args").ptr());
        add_arguments(nb::getattr(object, "keywords").ptr());
      }
    }
    std::ranges::sort(addresses_);
    std::ranges::sort(closures_);
  }

  bool has(nb::handle object) const { return std::ranges::binary_search(addresses_, object.ptr()); }

  nb::list closures_of(nb::handle code) const {
    nb::list found;
    for (const Closure& closure :
         std::ranges::equal_range(closures_, code.ptr(), {}, &Closure::first)) {
      found.append(nb::handle{closure.second});
    }
    return found;
  }

 private:
  using Closure = std::pair<PyObject*, PyObject*>;  // Its code, and itself.

  /// The collector lists no array, and no dict of plain values. Elsewhere the line that fetches
  /// one shows that it is old, but these reach a function with no such line.
  void add_arguments(PyObject* arguments) {
    if (arguments == nullptr) return;
    const auto add = [](PyObject* argument, void* self) {
      auto& objects = *static_cast<Objects*>(self);
      if (PyTuple_CheckExact(argument)) {
        objects.add_arguments(argument);
      } else if (argument != Py_None && PyObject_GC_IsTracked(argument) == 0) {
        objects.unlisted_.push_back(nb::borrow(argument));
        objects.addresses_.push_back(argument);
      }
      return 0;
    };
    if (PyDict_Check(arguments)) add(arguments, this);
    Py_TYPE(arguments)->tp_traverse(arguments, add, this);
  }

  nb::list held_;
  std::vector<nb::object> unlisted_;
  std::vector<PyObject*> addresses_;
  std::vector<Closure> closures_;
};

}  // namespace

void bind_census(nb::module_& module) {
  nb::class_<Objects>(module, "Objects")
      .def(nb::init<>())
      .def("has", &Objects::has, nb::arg().none())
      .def("closures_of", &Objects::closures_of);
}

}  // namespace stepgraph::python
