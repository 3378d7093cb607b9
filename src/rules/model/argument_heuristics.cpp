#include "rules/model/argument_heuristics.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <set>

#include "rules/thresholds.hpp"

namespace stepgraph::rules {
namespace {

using trace::Field;
using trace::FieldType;

using threshold::lowest_program_address;

double as_floating(std::uint64_t bits, std::uint32_t size) {
  return size == 8 ? std::bit_cast<double>(bits)
                   : std::bit_cast<float>(static_cast<std::uint32_t>(bits));
}

std::int64_t as_integer(std::uint64_t bits, std::uint32_t size) {
  const std::uint32_t unused = 64 - 8 * size;
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

bool is_small_integer(std::uint64_t bits, std::uint32_t size) {
  constexpr std::int64_t limit = lowest_program_address;
  return as_integer(bits, size) > -limit && as_integer(bits, size) < limit;
}

bool has_few_digits(std::uint64_t bits, std::uint32_t size, int digits) {
  const double value = as_floating(bits, size);
  if (!std::isnormal(value)) return value == 0;
  const double unit = std::pow(10.0, std::floor(std::log10(std::abs(value))) + 1 - digits);
  const double error = std::abs(std::round(value / unit) * unit - value);
  return error <= std::abs(value) * (size == 4 ? 1.2e-7 : 1e-15);  // About one rounding.
}

bool are_like_floats(Values values, std::uint32_t size) {
  double least = std::numeric_limits<double>::max();
  double most = 0;
  for (const std::uint64_t bits : values) {
    const double magnitude = std::abs(as_floating(bits, size));
    if (!std::isfinite(magnitude)) return false;
    if (magnitude == 0) continue;
    least = std::min(least, magnitude);
    most = std::max(most, magnitude);
  }
  return least >= threshold::least_float && most <= threshold::most_float &&
         most <= least * threshold::float_spread;
}

/// Addresses are aligned, or have a flag written over their low bytes; their other bits are busy.
/// The low bits of a computed float vary, unless it is a round number such as 0.375.
bool are_like_address_halves(Values values) {
  const auto all = [&](auto holds) { return std::ranges::all_of(values, holds); };
  const auto is_round = [](std::uint64_t bits) {
    return (bits & 0xfffff) == 0 || ((bits & 0xfff) == 0 && has_few_digits(bits, 4, 5));
  };
  if (all(is_round)) return false;
  std::size_t aligned = 0;
  std::size_t same_low_byte = 0;
  for (const std::uint64_t bits : values) {
    if (is_round(bits) && bits != 0) continue;
    if (bits % 8 == 0 || is_small_integer(bits, 4)) ++aligned;
    if (((bits ^ values.back()) & 0xff) == 0) ++same_low_byte;
  }
  return 3 * std::max(aligned, same_low_byte) >= 2 * values.size() ||
         (values.size() > 3 && all([](std::uint64_t bits) { return bits % 4 == 0; }));
}

bool is_fill_pattern(std::uint64_t bits, std::uint32_t size) {
  const std::uint64_t ones = 0x0101010101010101 >> (64 - 8 * size);
  return bits == (bits & 0xff) * ones;
}

}  // namespace

bool are_short_decimals(Values values, std::uint32_t size) {
  std::size_t nonzero = 0;
  for (const std::uint64_t bits : values) {
    const double magnitude = std::abs(as_floating(bits, size));
    if (magnitude == 0) continue;
    if (magnitude < threshold::least_literal || magnitude > threshold::most_literal ||
        !has_few_digits(bits, size, threshold::literal_digits))
      return false;
    ++nonzero;
  }
  return nonzero >= 2 &&
         std::ranges::any_of(values, [](std::uint64_t bits) { return (bits & 0xfff) != 0; });
}

bool keep_changing(Values values) {
  const std::size_t distinct = std::set(values.begin(), values.end()).size();
  return distinct >= 3 && 3 * distinct > 2 * values.size();
}

bool looks_like_address(std::uint64_t word) {
  // Not a pair of sizes, such as 64 and 32000.
  const bool is_pair = is_small_integer(word & 0xffffffff, 4) && (word >> 32) % 16 == 0;
  return word >> 48 == 0 && word >> 40 >= 0x55 && !is_pair;
}

Reading read_values(Values values, std::uint32_t size) {
  const auto all = [&](auto holds) { return std::ranges::all_of(values, holds); };
  if (all([&](std::uint64_t bits) { return is_small_integer(bits, size); }))
    return Reading::integer;
  if (are_short_decimals(values, size)) return Reading::floating;
  if (std::ranges::any_of(values, looks_like_address) ||
      all([&](std::uint64_t bits) { return is_fill_pattern(bits, size); }) ||
      (size == 4 && are_like_address_halves(values))) {
    return Reading::garbage;
  }
  return are_like_floats(values, size) ? Reading::floating : Reading::noise;
}

const Field* field_at(const Call& call, std::uint32_t offset) {
  if (!call.kernel) return nullptr;
  const auto& fields = call.kernel->fields;
  const auto after = std::ranges::upper_bound(fields, offset, {}, &Field::offset);
  if (after == fields.begin()) return nullptr;
  const Field& field = *std::prev(after);
  return offset - field.offset < field.size ? &field : nullptr;
}

bool has_garbage_near(const Call& call, const Field& field, std::uint32_t offset,
                      std::uint32_t reach) {
  const std::uint32_t first = std::max(field.offset + 7, offset - std::min(offset, reach)) / 8 * 8;
  const std::uint32_t end = std::min(field.offset + field.size, offset + reach + 8);
  for (std::uint32_t at = first; at + 8 <= end; at += 4) {
    // A struct that was copied into another may have shifted its leftovers by half a word.
    const std::uint64_t word = word_at(call.arguments, at);
    const bool in_place = at % 8 == 0 ? !call.pointer_at(at) : word >> 40 == 0x7f;
    if (in_place && looks_like_address(word)) return true;
  }
  return false;
}

bool may_hold_garbage(const Call& call, const Field& field) {
  return field.size >= threshold::roomy_struct_bytes ||
         has_garbage_near(call, field, field.offset, field.size);
}

bool is_in_stride_table(const Call& call, const Field& field, std::uint32_t offset) {
  constexpr std::uint32_t least_size = 4 + 25 * (12 + 4);  // A count; dividers; one's strides.
  return field.size > least_size && offset - field.offset < least_size &&
         call.kernel->name.starts_with("_ZN2at6native18elementwise_kernel");
}

bool is_own_kernel(const Call& call) {
  // For libraries that are headers or linked statically, and for a launch that has no stack.
  constexpr std::array marks{"N2at",  "N3c10", "N3cub", "N6thrust", "cutlass", "cublas",
                             "cudnn", "nvjet", "nccl",  "xmma",     "ampere_"};
  const auto is_marked = [&](const char* mark) {
    return call.kernel->name.find(mark) != std::string::npos;
  };
  return !call.stack->is_inside_library() && std::ranges::none_of(marks, is_marked);
}

bool is_position_independent(const Call& call) {
  return std::ranges::any_of(call.stack->frames(), [](const trace::FramePtr& frame) {
    const bool is_executable = trace::base_name(frame->module).find(".so") == std::string::npos;
    return is_executable && frame->offset != 0 && frame->offset < lowest_program_address;
  });
}

bool may_be_stale(const Call& call, const Pointer& pointer) {
  const Field* field = field_at(call, pointer.offset);
  if (!field || field->type != FieldType::opaque) return false;
  if (call.has(trace::flag::tidy)) return is_in_stride_table(call, *field, pointer.offset);
  // A framework's stack is littered with tensors' addresses, and its blocks' ages give other proof.
  return pointer.blocks_known
             ? may_hold_garbage(call, *field)
             : has_garbage_near(call, *field, pointer.offset, threshold::garbage_reach);
}

std::string show_values(Values values, std::uint32_t size, Reading as) {
  constexpr std::size_t most = 4;
  std::string text;
  for (const std::uint64_t bits : values.first(std::min(values.size(), most))) {
    if (!text.empty()) text += ", ";
    if (as == Reading::floating && (size == 4 || size == 8)) {
      text += fmt::format("{:.7g}", as_floating(bits, size));
    } else if (as == Reading::integer) {
      text += std::to_string(as_integer(bits, size));
    } else {
      text += fmt::format("{:#x}", bits);
    }
  }
  return values.size() > most ? text + ", ..." : text;
}

std::string describe_argument(const Call& call, std::uint32_t offset) {
  if (offset == Pointer::source) return "the source";
  const Field* field = field_at(call, offset);
  if (!field) return "the destination";
  std::string argument = fmt::format("argument {}", field->parameter + 1);
  if (!field->name.empty()) return fmt::format("{} ({})", argument, field->name);
  if (field->type != FieldType::opaque || field->size <= 4) return argument;
  return fmt::format("{} (byte {})", argument, offset - field->offset);
}

}  // namespace stepgraph::rules
