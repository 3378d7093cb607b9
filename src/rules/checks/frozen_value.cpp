#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Field;
using trace::FieldType;
using trace::Kind;

/// The bytes at one place in an operation, over time.
struct Place {
  Place(const History& word, std::uint32_t at, std::uint32_t bytes)
      : history{word}, offset{at}, size{std::min(bytes, 8 - at % 8)} {
    for (const std::uint64_t value : word.values) {
      const std::uint64_t part = (value & mask()) >> (8 * (offset % 8));
      if (values.empty() || values.back() != part) values.push_back(part);
    }
  }
  std::uint64_t mask() const {
    return (~std::uint64_t{0} >> (64 - 8 * size)) << (8 * (offset % 8));
  }
  bool changed(Phase phase) const { return history.changed(phase, mask()); }
  bool counts(Scrutiny scrutiny) const {
    if (scrutiny == Scrutiny::steady) return changed(Phase::steady);
    return changed(Phase::capture) && (changed(Phase::early) || changed(Phase::steady));
  }

  const History& history;
  std::uint32_t offset;
  std::uint32_t size;
  std::vector<std::uint64_t> values;
};

class Examiner {
 public:
  Examiner(const Slot& slot, Scrutiny scrutiny, Findings& findings)
      : slot_{slot}, call_{slot.latest}, scrutiny_{scrutiny}, findings_{findings} {}

  void examine(std::uint32_t key, const History& history) {
    if (key == Slot::contents) return;
    if (key >= Slot::grid) return examine_shape(key, history);
    for (std::uint32_t at = key; at < key + 8;) {
      const Field* field = field_at(call_, at);
      if (!field) {  // Padding.
        ++at;
        continue;
      }
      const Place place{history, at, field->offset + field->size - at};
      at += place.size;
      if (!place.counts(scrutiny_)) continue;
      // A pointer that merely moves is changing-address's to judge.
      const bool is_pointer = place.size == 8 && history.held_pointer && !history.held_other;
      const bool was_null = std::ranges::find(place.values, 0) != place.values.end();
      if (is_pointer && (!was_null || field->type == FieldType::opaque)) continue;
      if (field->type == FieldType::opaque) {
        examine_opaque(*field, place);
      } else {
        examine_typed(*field, place);
      }
    }
  }

 private:
  void examine_shape(std::uint32_t key, const History& history) {
    const Place place{history, 0, 8};
    if (!place.counts(scrutiny_)) return;
    const bool kernel = call_.kind == Kind::kernel;
    std::string seen = show_values(place.values, 8, Reading::integer);
    const char* what = kernel ? "the shared memory size" : "the size";
    if (key == Slot::grid || key == Slot::block || (key == Slot::value && kernel)) {
      what = !kernel              ? "the extent"
             : key == Slot::grid  ? "the grid"
             : key == Slot::block ? "the block size"
                                  : "the cluster size";
      const auto show = [](std::uint64_t size) {
        return fmt::format("({}, {}, {})", size & 0xffffffff, size >> 32 & 0xffff, size >> 48);
      };
      seen = show(place.values[0]) + ", " + show(place.values[1]);
    } else if (key == Slot::value) {
      what = call_.kind == Kind::host_function ? "the argument" : "the value";
      // A library hands its own callbacks a fresh record each time.
      if (call_.kind == Kind::host_function && (call_.stack->has_python() || call_.capture_aware)) {
        return;
      }
    }
    // Warm-up may use other shapes than the capture on purpose.
    report(scrutiny_ == Scrutiny::steady, key, what, seen,
           key == Slot::value && !kernel
               ? keep_on_device()
               : "use the largest size in every step, and keep the real one in "
                 "device memory");
  }

  void examine_typed(const Field& field, const Place& place) {
    const Reading reading = read_values(place.values, place.size);
    const bool is_member = call_.kernel->parameters[field.parameter].size != field.size;
    if (field.type == FieldType::pointer || field.type == FieldType::const_pointer) {
      report(place, !place.history.held_other, Reading::noise);
    } else if (field.type == FieldType::scalar) {
      report(place, !(place.size == 8 && reading == Reading::garbage), reading);
    } else {
      // Even a declared member may be one that this launch neither sets nor reads.
      const bool floating = field.type == FieldType::floating;
      const bool unset = floating ? reading != Reading::floating : reading == Reading::garbage;
      report(place, !is_member || !unset || is_monotonic(place),
             floating ? Reading::floating : Reading::integer);
    }
  }

  void examine_opaque(const Field& field, const Place& place) {
    // An empty struct is one byte of garbage.
    if (field.size == 1 || is_in_stride_table(call_, field, place.offset)) return;
    if (field.size == 2) return report(place, true, Reading::noise);
    if (place.size == 8) {
      if (place.history.held_pointer) return;
      const Reading whole = read_values(place.values, 8);
      const Place low{place.history, place.offset, 4};
      const Place high{place.history, place.offset + 4, 4};
      const bool is_double =
          whole == Reading::floating && (are_short_decimals(place.values, 8) ||
                                         (low.values.size() > 1 && high.values.size() > 1 &&
                                          read_values(low.values, 4) == Reading::noise));
      if (is_double || whole == Reading::integer) return report_opaque(field, place, whole);
    }
    for (std::uint32_t at = place.offset; at + 4 <= place.offset + place.size; at += 4) {
      const Place half{place.history, at, 4};
      if (half.counts(scrutiny_)) report_opaque(field, half, read_values(half.values, 4));
    }
  }

  void report_opaque(const Field& field, const Place& place, Reading reading) {
    const bool is_own = is_own_kernel(call_);
    const bool has_leftovers = has_churning_garbage(field) ||
                               (is_own ? has_garbage_near(call_, field, field.offset, field.size)
                                       : may_hold_garbage(call_, field));
    if (reading == Reading::garbage) {
      if (!is_own || has_leftovers || may_be_address(place)) return;
      reading = Reading::integer;
    }
    if (reading == Reading::noise && is_own && is_progression(place)) reading = Reading::integer;
    const bool tidy = !has_leftovers;
    if (reading == Reading::floating) {
      if (tidy || are_short_decimals(place.values, place.size)) return report(place, true, reading);
      if (is_half_of_address(place)) return;
      report(place, is_computed_float(place), reading);
    } else if (tidy) {
      // Padding after a flag would change only above a low byte that stays.
      const bool above_flag = (place.values[0] & 0xff) != 0 &&
                              std::ranges::all_of(place.values, [&](std::uint64_t value) {
                                return ((value ^ place.values[0]) & 0xff) == 0;
                              });
      // A larger struct may have an unused member that flickers between a few old values.
      const bool is_no_padding = is_own && slot_.is_between_captures && place.offset % 8 == 0;
      const bool is_used = field.size <= 8 || keep_changing(place.values) || is_no_padding;
      if (!is_used && are_upper_halves(place)) return;
      report(place,
             reading == Reading::integer && (!above_flag || is_progression(place)) && is_used,
             reading);
    } else if (reading == Reading::integer) {
      // Leftovers hold counters too. A functor's own members come after its arrays.
      const bool at_tail =
          field.offset + field.size - place.offset <= threshold::functor_tail_bytes;
      const bool is_likely = is_own || (at_tail && field.size <= threshold::functor_bytes) ||
                             field.size <= threshold::small_struct_bytes;
      const bool is_plain_change = is_own && slot_.is_between_captures && !are_upper_halves(place);
      if (is_plain_change || (is_likely && keep_changing(place.values))) {
        report(place, false, reading);
      } else {
        findings_.add_unclear(call_);
      }
    } else {
      findings_.add_unclear(call_);
    }
  }

  /// A large offset is aligned as an address is. But it has no upper half, and only a program that
  /// is not position-independent has a heap so low. There, offsets have more factors in common.
  bool may_be_address(const Place& place) const {
    constexpr std::uint64_t heap_alignment = 16;
    if (std::ranges::any_of(place.history.values, looks_like_address)) return true;
    const std::uint64_t factor =
        std::accumulate(place.values.begin(), place.values.end(), std::uint64_t{0},
                        [](std::uint64_t a, std::uint64_t b) { return std::gcd(a, b); });
    return factor <= heap_alignment && !is_position_independent(call_);
  }

  static bool is_progression(const Place& place) {
    const std::vector<std::uint64_t>& values = place.values;
    return values.size() >= 3 && values[1] - values[0] == values[2] - values[1];
  }

  /// A float with stale padding above it looks the same, but is not aligned as addresses are.
  bool is_half_of_address(const Place& place) const {
    if (place.size == 8) return false;
    if (place.offset % 8 != 0) return looks_like_address(word_at(call_.arguments, place.offset));
    return std::ranges::any_of(place.history.values, looks_like_address) && are_aligned(place);
  }

  /// Padding after a 4-byte member keeps the top of whatever address or number was there.
  static bool are_upper_halves(const Place& place) {
    return place.offset % 8 == 4 && std::ranges::all_of(place.values, [](std::uint64_t half) {
             return half == 0 || half == 0xffffffff || looks_like_address(half << 32 | 1U << 31);
           });
  }

  static bool are_aligned(const Place& place) {
    const auto aligned = std::ranges::count_if(place.values, [](auto v) { return v % 4 == 0; });
    return place.size == 4 && 4 * static_cast<std::size_t>(aligned) >= 3 * place.values.size();
  }

  /// The stricter test for a float that has garbage around it.
  static bool is_computed_float(const Place& place) {
    if (place.values.size() < 4 || !keep_changing(place.values) || may_be_clock(place))
      return false;
    if (!are_aligned(place)) return true;
    // Round numbers, as the halves of large buffers' addresses also are. Those wander within a
    // narrow range, while a counter or a schedule heads one way, and gets somewhere.
    constexpr std::uint64_t doubling = 1 << 23;
    const auto [least, most] = std::ranges::minmax(place.values);
    return most - least >= doubling && (std::ranges::is_sorted(place.values) ||
                                        std::ranges::is_sorted(place.values, std::greater{}));
  }

  /// Nanoseconds in a 64-bit integer can pass for a float that keeps changing.
  static bool may_be_clock(const Place& place) {
    const auto& words = place.history.values;
    const auto is_narrow = [](std::uint64_t word) { return word >> 56 == 0; };
    const auto is_epoch_time = [](std::uint64_t word) { return word >> 60 == 1; };
    const auto high_is_zero = [](std::uint64_t word) { return word >> 32 == 0; };
    const bool ticks = std::ranges::is_sorted(words) && (std::ranges::all_of(words, is_narrow) ||
                                                         std::ranges::all_of(words, is_epoch_time));
    return place.size == 4 && place.offset % 8 == 0 &&
           (ticks || std::ranges::all_of(words, high_is_zero));
  }

  bool has_churning_garbage(const Field& field) const {
    const auto end = slot_.words.lower_bound(field.offset + field.size - 7);
    return field.size >= 8 && field.offset % 8 == 0 &&
           std::any_of(slot_.words.lower_bound(field.offset), end, [](const auto& word) {
             const History& history = word.second;
             return history.held_other && read_values(history.values, 8) == Reading::garbage;
           });
  }

  static bool is_monotonic(const Place& place) {
    const auto jumps = [](std::uint64_t a, std::uint64_t b) {
      return b - a > threshold::longest_stride;
    };
    return std::ranges::adjacent_find(place.values, jumps) == place.values.end();
  }

  void report(const Place& place, bool sure, Reading as) {
    const bool is_counter = as != Reading::floating && is_monotonic(place);
    const std::string what = describe_argument(call_, place.offset);
    const std::string seen = show_values(place.values, place.size, as);
    const Field& field = *field_at(call_, place.offset);
    const bool is_library_struct = field.type == FieldType::opaque && !is_own_kernel(call_);
    if (!sure && is_library_struct && !slot_.is_between_captures)
      return findings_.add_unclear(call_);
    // An array, such as one of a rate for each tensor, is one value.
    const bool is_array =
        field.type == FieldType::opaque && field.size > threshold::small_struct_bytes;
    const std::uint64_t subject =
        1 + (is_array || field.type != FieldType::opaque ? field.offset : place.offset);
    if (sure && !told_.insert(place.values).second && is_library_struct) return;
    if (is_counter && slot_.always_capture_aware) {
      report(false, subject, what, seen,
             "this code asks whether it is being captured, so it probably keeps the counter in "
             "device memory then, as random number generators do");
    } else {
      report(sure, subject, what, seen, keep_on_device());
    }
  }

  void report(bool sure, std::uint64_t subject, std::string_view what, const std::string& seen,
              const char* help) {
    findings_.add(call_,
                  {Rule::frozen_value,
                   error_if(sure && !slot_.may_be_refresh),
                   fmt::format("{} of {} changes between steps", what, describe(call_)),
                   fmt::format("seen: {}; a replay would keep the value that it captured", seen),
                   slot_.may_be_refresh ? refresh_help : help,
                   1,
                   {},
                   {},
                   subject});
  }

  const char* keep_on_device() const {
    return help_for(
        call_, "keep it in device memory, for example in a stepgraph::Value",
        call_.in_optimizer
            ? "use capturable=True and lr=torch.tensor(1e-3, device=\"cuda\"), or stepgraph.Step"
            : "keep it in a tensor on the device, and fill_() that before the step");
  }

  const Slot& slot_;
  const Call& call_;
  Scrutiny scrutiny_;
  Findings& findings_;
  std::set<std::vector<std::uint64_t>> told_;
};

}  // namespace

void check_frozen_value(const Slot& slot, Scrutiny scrutiny, Findings& findings) {
  Findings found;  // A value counts once, however many of its words change.
  Examiner examiner{slot, scrutiny, found};
  std::uint64_t changes = 0;
  for (const auto& [key, history] : slot.words) {
    examiner.examine(key, history);
    changes = std::max(changes, history.changes);
  }
  for (Finding& finding : found.list()) {
    finding.count = changes;
    findings.add(std::move(finding));
  }
  if (found.unclear_places() > 0 && !found.has_error()) findings.add_unclear(slot.latest);
}

}  // namespace stepgraph::rules
