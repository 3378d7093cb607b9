#include "order/bindings.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "order/schedule.hpp"
#include "plan/race.hpp"

namespace stepgraph::python {
namespace {

namespace nb = nanobind;

std::vector<std::tuple<double, double>> differences(const Schedule& self, std::uintptr_t stream) {
  std::vector<std::tuple<double, double>> found;
  for (const auto [distance, elements] : self.differences(reinterpret_cast<cudaStream_t>(stream))) {
    found.emplace_back(distance, elements);
  }
  return found;
}

void bind_race(nb::module_& module) {
  using plan::Race;
  nb::enum_<plan::Contender>(module, "Contender")
      .value("chain", plan::Contender::chain)
      .value("reordered", plan::Contender::reordered);
  nb::class_<Race>(module, "Race")
      .def(nb::init<>())
      .def("take_turn",
           [](Race& self) {
             const Race::Turn turn = self.take_turn();
             return std::tuple{turn.contender, turn.timing};
           })
      .def("record", &Race::record)
      .def("winner", &Race::winner)
      .def("seconds", &Race::seconds);
}

}  // namespace

void bind_order(nb::module_& module) {
  bind_race(module);
  nb::enum_<Contents>(module, "Contents")
      .value("scratch", Contents::scratch)
      .value("bytes", Contents::bytes)
      .value("fp16", Contents::fp16)
      .value("bf16", Contents::bf16)
      .value("fp32", Contents::fp32)
      .value("fp64", Contents::fp64);
  nb::class_<Operations>(module, "Operations")
      .def(nb::init<>())
      .def("begin",
           [](Operations& self, std::uintptr_t stream) {
             self.begin(reinterpret_cast<cudaStream_t>(stream));
           })
      .def("end", &Operations::end);
  const nb::call_guard<nb::gil_scoped_release> unlocked;  // These wait for the device.
  nb::class_<Schedule>(module, "Schedule")
      .def("__init__",
           [](Schedule* self, std::uintptr_t graph, const Operations& operations) {
             new (self) Schedule{reinterpret_cast<cudaGraph_t>(graph), operations};
           })
      .def("addresses", &Schedule::addresses)
      .def("declare", &Schedule::declare)
      .def("movable_runs", &Schedule::movable_runs)
      .def("barriers", &Schedule::barriers)
      .def("may_write", &Schedule::may_write)
      .def("longest_chain", &Schedule::longest_chain)
      .def("begin_rehearsal", &Schedule::begin_rehearsal, unlocked)
      .def("differences", differences, unlocked)
      .def("end_rehearsal", &Schedule::end_rehearsal, unlocked)
      .def("arrange", &Schedule::arrange);
}

}  // namespace stepgraph::python
