// What is known about a kernel's arguments.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace stepgraph::trace {

/// The values are part of the trace format.
enum class FieldType : std::uint8_t {
  opaque = 0,  ///< A struct or union whose members are unknown: scalars, pointers or garbage.
  scalar = 1,  ///< A number or a pointer, of which only the size is known.
  integer = 2,
  floating = 3,
  pointer = 4,
  const_pointer = 5,
};

/// Where one parameter lies in the argument buffer, as cuFuncGetParamInfo reports it.
struct Parameter {
  std::uint32_t offset = 0;
  std::uint32_t size = 0;
};

/// A parameter, or one member of a parameter. Bytes that belong to no field are padding.
struct Field {
  std::uint32_t offset = 0;  ///< From the start of the argument buffer.
  std::uint32_t size = 0;
  FieldType type = FieldType::opaque;
  std::uint32_t parameter = 0;  ///< Index of the parameter that holds it.
  std::string name;             ///< Such as `update.rate`. Empty without debug info.
};

struct Kernel {
  std::string name;          ///< As the driver gives it, usually mangled.
  std::uint64_t handle = 0;  ///< Tells apart kernels of one name, which JIT compilers make.
  std::vector<Parameter> parameters;
  std::vector<Field> fields;  ///< In order of offset.
  std::uint64_t module = 0;   ///< The module or library that holds it, if known.

  bool is_nccls() const { return name.find("nccl") != std::string::npos; }
  bool is_pytorchs() const { return name.starts_with("_ZN2at6native"); }
};
using KernelPtr = std::shared_ptr<const Kernel>;

/// Describes a kernel with one field per parameter, typed by the signature in its mangled name.
KernelPtr make_kernel(std::string name, std::uint64_t handle, std::vector<Parameter> parameters,
                      std::uint64_t module = 0);

/// Returns `symbol` itself when it is not a mangled C++ name.
std::string demangle(const std::string& symbol);

/// `void ns::f<T>(int) const` becomes `ns::f`.
std::string short_name(const std::string& demangled);

/// A kernel's name for messages: with its signature when that is short.
std::string display_name(const Kernel& kernel);

}  // namespace stepgraph::trace
