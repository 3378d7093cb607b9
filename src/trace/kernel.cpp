#include "trace/kernel.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

namespace stepgraph::trace {
namespace {

int nesting(char c) {
  if (c == '(' || c == '<' || c == '{' || c == '[') return 1;
  return c == ')' || c == '>' || c == '}' || c == ']' ? -1 : 0;
}

/// The types between the last pair of parentheses, last one first.
std::vector<std::string_view> reversed_parameter_types(std::string_view signature) {
  std::vector<std::string_view> types;
  if (!signature.ends_with(')')) return types;
  int depth = 0;
  std::size_t end = signature.size() - 1;
  for (std::size_t i = end; i-- > 0;) {
    depth -= nesting(signature[i]);
    if (depth < 0 || (depth == 0 && signature[i] == ',')) {
      std::string_view type = signature.substr(i + 1, end - i - 1);
      if (type.starts_with(' ')) type.remove_prefix(1);
      types.push_back(type);
      end = i;
      if (depth < 0) break;
    }
  }
  return types;
}

FieldType classify(std::string_view type) {
  for (const std::string_view qualifier : {" restrict", " const"}) {
    if (type.ends_with(qualifier)) type.remove_suffix(qualifier.size());
  }
  if (type.ends_with(" const*")) return FieldType::const_pointer;
  if (type.ends_with('*')) return FieldType::pointer;
  if (type == "float" || type == "double") return FieldType::floating;
  if (type.starts_with("unsigned ") || type.starts_with("signed ")) return FieldType::integer;
  constexpr std::array integers{"bool", "char", "short", "int", "long", "long long"};
  return std::ranges::find(integers, type) != integers.end() ? FieldType::integer
                                                             : FieldType::opaque;
}

}  // namespace

KernelPtr make_kernel(std::string name, std::uint64_t handle, std::vector<Parameter> parameters,
                      std::uint64_t module) {
  const bool mangled = name.starts_with("_Z");
  const std::string signature = demangle(name);
  const auto types = reversed_parameter_types(signature);
  std::vector<Field> fields;
  for (std::uint32_t i = 0; i < parameters.size(); ++i) {
    const auto [offset, size] = parameters[i];
    FieldType type = FieldType::opaque;
    if (size <= 8 && !mangled) type = FieldType::scalar;
    if (size <= 8 && mangled && types.size() == parameters.size()) {
      type = classify(types[types.size() - 1 - i]);
    }
    fields.push_back({offset, size, type, i, {}});
  }
  return std::make_shared<Kernel>(
      Kernel{std::move(name), handle, std::move(parameters), std::move(fields), module});
}

std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, decltype(&std::free)> text{
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), &std::free};
  return text ? text.get() : symbol;
}

std::string short_name(const std::string& demangled) {
  std::string name;
  int depth = 0;
  for (const char c : demangled) {
    if (depth == 0 && nesting(c) == 0) name += c;
    depth = std::max(0, depth + nesting(c));
  }
  for (auto at = name.find(" const"); at != name.npos; at = name.find(" const")) name.erase(at, 6);
  while (name.ends_with(' ')) name.pop_back();
  name.erase(0, name.rfind(' ') + 1);  // The return type.
  for (auto at = name.find("::::"); at != name.npos; at = name.find("::::")) name.erase(at, 2);
  if (name.starts_with("::")) name.erase(0, 2);
  return name.empty() ? demangled : name;
}

std::string display_name(const Kernel& kernel) {
  constexpr std::size_t longest = 72;
  std::string name = demangle(kernel.name);
  if (name.starts_with("void ")) name.erase(0, 5);
  if (name.size() > longest) name = short_name(name);
  if (name.size() > longest) name.replace(longest, name.npos, "...");
  return name.empty() ? "a kernel" : name;
}

}  // namespace stepgraph::trace
