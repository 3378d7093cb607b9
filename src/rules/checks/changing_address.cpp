// A pointer may move between steps if it points at a temporary: a replay that keeps one address
// then computes the same. Where a pool reports its blocks, their age settles that. Otherwise the
// evidence is the buffer's first use in the step, since a temporary is written before it is read.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

struct Move {
  Slot* slot;
  const Call* call;
  const Pointer* before;
  const Pointer* after;
};

using Verdict = std::uint64_t Moves::*;

bool is_made_in_step(const Pointer& pointer, std::uint64_t step_born) {
  if (pointer.block) return pointer.block->born >= step_born;
  return pointer.allocation.born >= step_born && !pointer.allocation.mapped;
}

/// `uses` are all the pointers into one buffer, in the step's order. `firsts` holds the first use
/// of every buffer that moved.
Verdict judge_by_use(const std::vector<Move>& uses, const std::vector<Move>& firsts) {
  const Move& first = uses.front();
  if (may_be_stale(*first.call, *first.after)) return &Moves::temporary;
  const bool used_again = uses.back().call != first.call;
  const Access how = access_of(*first.call, *first.after);
  if (how == Access::read) return &Moves::lasting;
  if (how == Access::write) return used_again ? &Moves::temporary : &Moves::lasting;

  const bool trades_places = std::ranges::any_of(firsts, [&](const Move& other) {
    return other.call == first.call && other.after != first.after &&
           other.before->address == first.after->address;
  });
  if (trades_places) return &Moves::carried;
  const bool own_allocation = first.after->address == first.after->allocation.address &&
                              first.before->address == first.before->allocation.address;
  if (used_again) return own_allocation ? &Moves::unclear : &Moves::temporary;
  // Nothing else in the step makes or uses the data, so it comes from outside or is meant for it.
  return how == Access::may_write || own_allocation ? &Moves::lasting : &Moves::unclear;
}

Verdict judge_by_age(const Move& move, const Comparison& comparison) {
  if (!move.before->block || !move.after->block) return &Moves::temporary;
  if (may_be_stale(*move.call, *move.after)) return &Moves::carried;
  const bool is_input = move.before->block->born >= comparison.earlier_inputs_born &&
                        move.after->block->born >= comparison.later_inputs_born;
  return is_input ? &Moves::input : &Moves::lasting;
}

void vote(const Move& move, Verdict verdict) {
  constexpr std::size_t kept = threshold::walk_addresses + 1;
  Moves& moves = move.slot->moves[move.after->offset];
  if (moves.addresses.empty()) moves.addresses.push_back(move.before->address);
  if (moves.addresses.size() < kept) moves.addresses.push_back(move.after->address);
  ++(moves.*verdict);
}

/// A pointer that walks through an array, such as a data set. A pool's addresses recur instead.
bool advances_evenly(const std::vector<std::uint64_t>& addresses, const Region& array) {
  if (addresses[0] - array.address >= array.bytes) return false;
  for (std::size_t i = 2; i < addresses.size(); ++i) {
    if (addresses[i] - addresses[i - 1] != addresses[1] - addresses[0]) return false;
  }
  return addresses.size() >= threshold::walk_addresses;
}

}  // namespace

void weigh_moved_addresses(const Comparison& comparison) {
  // Pointers that moved by the same distance between the same allocations are into one buffer.
  std::map<std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>, std::vector<Move>> buffers;
  std::vector<Move> firsts;
  std::set<std::uint64_t> moved_blocks;
  bool after_graph = false;  // What a graph writes is not known, so no later use is the first.
  for (const auto& [slot, later] : comparison.pairs) {
    after_graph |= later->kind == trace::Kind::graph_launch;
    for (const Pointer& after : later->pointers) {
      const Pointer* before = slot->latest.pointer_at(after.offset);
      if (!before || before->address == after.address) continue;
      const Move move{slot, later, before, &after};
      const bool in_block = before->block || after.block;
      if (is_made_in_step(after, comparison.later_born) ||
          is_made_in_step(*before, comparison.earlier_born) || (after_graph && !in_block)) {
        vote(move, &Moves::temporary);
      } else if (in_block) {
        const Verdict verdict = judge_by_age(move, comparison);
        // One tensor is one cause, however many operations use it.
        const bool is_certain = verdict == &Moves::lasting || verdict == &Moves::input;
        if (!is_certain || moved_blocks.insert(after.buffer().born).second) vote(move, verdict);
      } else {
        auto& uses = buffers[{before->allocation.born, after.allocation.born,
                              after.address - before->address}];
        if (uses.empty()) firsts.push_back(move);
        uses.push_back(move);
      }
    }
  }
  for (const auto& [key, uses] : buffers) {
    const Verdict verdict = judge_by_use(uses, firsts);
    for (const Move& use : uses) vote(use, verdict);
  }
}

void check_changing_address(const Slot& slot, Scrutiny scrutiny, Findings& findings) {
  for (const auto& [offset, moves] : slot.moves) {
    if (moves.temporary > 0) continue;
    // A library that has asked about capture sets aside buffers of its own for a graph.
    const Pointer* pointer = slot.latest.pointer_at(offset);
    if (slot.always_capture_aware && moves.lasting == 0) continue;
    // What stands in an unused slot of a struct changes along with the garbage around it.
    const auto word = slot.words.find(offset);
    if (!pointer || (word != slot.words.end() && word->second.held_other)) continue;
    // The result of another graph stays put, as a forward pass's does for its backward pass.
    if (scrutiny == Scrutiny::capture && pointer->buffer().born_in_capture) continue;
    const bool sure = moves.lasting > 0 ||
                      (moves.carried >= threshold::carried_moves && moves.unclear == 0) ||
                      advances_evenly(moves.addresses, pointer->buffer());
    // Two runs of a warm-up say little about a pool that cannot be seen.
    const bool is_doubtful = scrutiny == Scrutiny::capture || may_be_stale(slot.latest, *pointer);
    if (!sure && moves.input == 0 && is_doubtful) {
      findings.add_unclear(slot.latest);
      continue;
    }
    findings.add(
        slot.latest,
        {Rule::changing_address,
         error_if(sure && scrutiny == Scrutiny::steady && !slot.may_be_refresh),
         fmt::format("{} of {} points at {} that moves between steps",
                     describe_argument(slot.latest, offset), describe(slot.latest),
                     sure              ? "lasting data"
                     : moves.input > 0 ? "an input"
                                       : "a buffer"),
         fmt::format("seen: {}; a replay would keep the address that it captured",
                     show_values(moves.addresses, 8, Reading::noise)),
         slot.may_be_refresh
             ? refresh_help
             : help_for(
                   slot.latest,
                   "keep the data at one address: update it in place, or copy into a fixed buffer",
                   "keep one tensor, and update it in place: static.copy_(new), or x.add_(y) for x "
                   "= x + y"),
         moves.lasting + moves.carried + moves.unclear + moves.input});
    if (sure) return;
  }
}

}  // namespace stepgraph::rules
