#include "rules/evidence.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace stepgraph::rules {
namespace {

using trace::Field;
using trace::FieldType;

double as_floating(std::uint64_t bits, std::uint32_t size) {
  return size == 8 ? std::bit_cast<double>(bits)
                   : std::bit_cast<float>(static_cast<std::uint32_t>(bits));
}

std::int64_t as_integer(std::uint64_t bits, std::uint32_t size) {
  const std::uint32_t unused = 64 - 8 * size;
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

bool is_small_integer(std::uint64_t bits, std::uint32_t size) {
  constexpr std::int64_t limit = 1 << 22;  // No program is loaded below this address.
  return as_integer(bits, size) > -limit && as_integer(bits, size) < limit;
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
  return least >= 1e-20 && most <= 1e12 && most <= least * 1e7;
}

/// Addresses are aligned, or have a flag written over their low byte; their other bits are busy.
/// The low bits of a computed float vary, unless it is a round number whose middle bits are zero.
bool are_like_address_halves(Values values) {
  const auto all = [&](auto holds) { return std::ranges::all_of(values, holds); };
  if (all([](std::uint64_t bits) { return (bits & 0xfff) == 0; })) return false;
  return all([](std::uint64_t bits) { return bits % 8 == 0 || is_small_integer(bits, 4); }) ||
         all([&](std::uint64_t bits) { return ((bits ^ values[0]) & 0xff) == 0; });
}

bool is_fill_pattern(std::uint64_t bits, std::uint32_t size) {
  const std::uint64_t ones = 0x0101010101010101 >> (64 - 8 * size);
  return bits == (bits & 0xff) * ones;
}

}  // namespace

bool looks_like_address(std::uint64_t word) { return word >> 48 == 0 && word >> 40 >= 0x50; }

Reading read_values(Values values, std::uint32_t size) {
  const auto all = [&](auto holds) { return std::ranges::all_of(values, holds); };
  if (all([&](std::uint64_t bits) { return is_small_integer(bits, size); })) return Reading::integer;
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
  for (std::uint32_t at = first; at + 8 <= end; at += 8) {
    if (looks_like_address(word_at(call.arguments, at)) && !call.pointer_at(at)) return true;
  }
  return false;
}

bool may_be_stale(const Call& call, const Pointer& pointer) {
  const Field* field = field_at(call, pointer.offset);
  return field && field->type == FieldType::opaque &&
         has_garbage_near(call, *field, pointer.offset, field->size);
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
  const std::string argument = fmt::format("argument {}", field->parameter + 1);
  if (!field->name.empty()) return fmt::format("{} ({})", argument, field->name);
  if (field->type != FieldType::opaque || field->size <= 4) return argument;
  return fmt::format("{} (byte {})", argument, offset - field->offset);
}

}  // namespace stepgraph::rules
