#include "trace/debug_info.hpp"

#include <dwarf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace stepgraph::trace {
namespace {

/// Flattens a type into fields. What it cannot take apart becomes one opaque field.
struct Flattener {
  const Libdw& dw;
  std::uint32_t parameter;
  std::vector<Field>& fields;

  bool points_to_const(Dwarf_Die pointer) const {
    auto target = dw.reference(pointer, DW_AT_type);
    while (target && dw.tag(&*target) == DW_TAG_typedef) target = dw.reference(*target, DW_AT_type);
    return target && dw.tag(&*target) == DW_TAG_const_type;
  }

  bool add_members(Dwarf_Die type, std::uint32_t offset, const std::string& name) const {
    if (dw.number(type, DW_AT_byte_size) == std::nullopt) return false;
    for (Dwarf_Die member : dw.children(type)) {
      const int tag = dw.tag(&member);
      if (tag != DW_TAG_member && tag != DW_TAG_inheritance) continue;
      if (dw.number(member, DW_AT_bit_size)) return false;
      const auto at = dw.number(member, DW_AT_data_member_location);
      if (!at) continue;  // A static member.
      const std::string part = dw.text(member, DW_AT_name);
      const char* dot = name.empty() || part.empty() ? "" : ".";
      if (!add(member, offset + *at, (name + dot).append(part))) return false;
    }
    return true;
  }

  /// Adds the fields of a variable or member, and returns its size.
  std::optional<std::uint64_t> add(Dwarf_Die holder, std::uint32_t offset,
                                   const std::string& name) const {
    auto type = dw.reference(holder, DW_AT_type);
    Dwarf_Word size = 0;
    if (!type || dw.peel_type(&*type, &*type) != 0 || dw.aggregate_size(&*type, &size) != 0) {
      return std::nullopt;
    }
    // Arrays stay opaque: their unused slots may hold anything.
    FieldType kind = FieldType::opaque;
    const int tag = dw.tag(&*type);
    if (tag == DW_TAG_structure_type || tag == DW_TAG_class_type) {
      const std::size_t before = fields.size();
      if (add_members(*type, offset, name)) return size;
      fields.resize(before);
    } else if (tag == DW_TAG_pointer_type) {
      kind = points_to_const(*type) ? FieldType::const_pointer : FieldType::pointer;
    } else if (size <= 8 && (tag == DW_TAG_base_type || tag == DW_TAG_enumeration_type)) {
      const bool floating = dw.number(*type, DW_AT_encoding) == std::uint64_t{DW_ATE_float};
      kind = floating ? FieldType::floating : FieldType::integer;
    }
    fields.push_back({offset, static_cast<std::uint32_t>(size), kind, parameter, name});
    return size;
  }
};

void collect_parameters(const Libdw& dw, Dwarf_Die scope, std::vector<Dwarf_Die>& parameters) {
  for (Dwarf_Die child : dw.children(scope)) {
    const int tag = dw.tag(&child);
    if (tag == DW_TAG_formal_parameter) parameters.push_back(child);
    if (tag == DW_TAG_GNU_formal_parameter_pack) collect_parameters(dw, child, parameters);
  }
}

}  // namespace

DebugInfo::DebugInfo(const std::string& path) {
  if (!dw_) return;
  file_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file_ >= 0) dwarf_ = dw_->begin(file_, DWARF_C_READ);
  Dwarf_CU* unit = nullptr;
  Dwarf_Die die;
  while (dwarf_ && dw_->get_units(dwarf_, unit, &unit, nullptr, nullptr, &die, nullptr) == 0) {
    units_.push_back({die, {}});
  }
}

DebugInfo::~DebugInfo() {
  if (dwarf_) dw_->end(dwarf_);
  if (file_ >= 0) close(file_);
}

DebugInfo::Unit* DebugInfo::unit_at(std::uint64_t address) {
  for (Unit& unit : units_) {
    if (dw_->haspc(&unit.die, address) == 1) return &unit;
  }
  return nullptr;
}

// dwarf_getscopes misses lambdas, whose entries lie inside a function that does not hold their
// code.
void DebugInfo::collect_functions(Dwarf_Die scope, std::vector<Dwarf_Die>& functions) const {
  for (Dwarf_Die child : dw_->children(scope)) {
    Dwarf_Addr base = 0;
    Dwarf_Addr begin = 0;
    Dwarf_Addr end = 0;
    // The linker moves the copies of an inline function that it discards to address 0.
    if (dw_->tag(&child) == DW_TAG_subprogram && dw_->ranges(&child, 0, &base, &begin, &end) > 0 &&
        begin != 0) {
      functions.push_back(child);
    }
    collect_functions(child, functions);
  }
}

std::optional<Dwarf_Die> DebugInfo::function_at(Unit& unit, std::uint64_t address) const {
  if (unit.functions.empty()) collect_functions(unit.die, unit.functions);
  for (Dwarf_Die& function : unit.functions) {
    if (dw_->haspc(&function, address) == 1) return function;
  }
  return std::nullopt;
}

std::vector<StackFrame> DebugInfo::frames_at(std::uint64_t address) {
  Unit* unit = unit_at(address);
  Dwarf_Line* row = unit ? dw_->getsrc_die(&unit->die, address) : nullptr;
  if (!row) return {};
  const std::filesystem::path folder = dw_->text(unit->die, DW_AT_comp_dir);
  const auto place = [&](StackFrame& frame, const char* file, std::uint64_t line) {
    if (file) frame.file = (folder / file).lexically_normal();
    frame.line = static_cast<std::uint32_t>(line);
  };
  Dwarf_Files* files = nullptr;
  dw_->getsrcfiles(&unit->die, &files, nullptr);

  std::vector<StackFrame> frames(1);  // Outermost first, until they are reversed.
  for (auto scope = function_at(*unit, address); scope;) {
    const int tag = dw_->tag(&*scope);
    if (tag == DW_TAG_inlined_subroutine) {
      const auto file = dw_->number(*scope, DW_AT_call_file);
      place(frames.back(), file && files ? dw_->filesrc(files, *file, nullptr, nullptr) : nullptr,
            dw_->number(*scope, DW_AT_call_line).value_or(0));
      frames.emplace_back();
    }
    if (tag == DW_TAG_inlined_subroutine || tag == DW_TAG_subprogram) {
      const std::string linkage = dw_->text(*scope, DW_AT_linkage_name);
      frames.back().function = linkage.empty() ? dw_->text(*scope, DW_AT_name) : demangle(linkage);
    }
    auto inner = dw_->children(*scope);
    const auto next = std::ranges::find_if(
        inner, [&](Dwarf_Die& child) { return dw_->haspc(&child, address) == 1; });
    scope = next == inner.end() ? std::nullopt : std::optional{*next};
  }
  int line = 0;
  dw_->lineno(row, &line);
  place(frames.back(), dw_->linesrc(row, nullptr, nullptr), line);
  std::ranges::reverse(frames);
  return frames;
}

std::optional<std::vector<Field>> DebugInfo::fields_at(std::uint64_t address,
                                                       const std::vector<Parameter>& parameters) {
  Unit* unit = unit_at(address);
  const auto function = unit ? function_at(*unit, address) : std::nullopt;
  if (!function) return std::nullopt;
  std::vector<Dwarf_Die> declared;
  collect_parameters(*dw_, dw_->reference(*function, DW_AT_abstract_origin).value_or(*function),
                     declared);
  if (declared.size() != parameters.size()) return std::nullopt;
  std::vector<Field> fields;
  for (std::uint32_t i = 0; i < parameters.size(); ++i) {
    std::string name = dw_->text(declared[i], DW_AT_name);
    if (name.starts_with("__cuda_")) name.clear();  // nvcc renames a plain kernel's parameters.
    const auto size = Flattener{*dw_, i, fields}.add(declared[i], parameters[i].offset, name);
    if (size != parameters[i].size) return std::nullopt;
  }
  std::ranges::sort(fields, {}, [](const Field& f) { return std::pair{f.offset, f.size}; });
  const auto overlap = [](const Field& a, const Field& b) { return a.offset + a.size > b.offset; };
  if (std::ranges::adjacent_find(fields, overlap) != fields.end()) return std::nullopt;
  return fields;
}

}  // namespace stepgraph::trace
