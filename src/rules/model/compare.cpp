#include "rules/model/compare.hpp"

#include <algorithm>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

/// Every address in `later` that differs from the one before it, and cannot be a leftover.
void add_moves(Slot& slot, const Call& later) {
  const auto add = [&](std::uint32_t offset, std::uint64_t before, std::uint64_t after) {
    if (before != after) slot.moves[offset] = {{before, after}, 1};
  };
  add(Pointer::destination, slot.latest.address, later.address);
  add(Pointer::source, slot.latest.source, later.source);
  for (const Pointer& pointer : later.pointers) {
    const Pointer* before = slot.latest.pointer_at(pointer.offset);
    if (!before || !later.kernel) continue;
    add(pointer.offset, before->address, pointer.address);
    if (before->address != pointer.address && may_be_stale(later, pointer)) {
      std::swap(slot.moves[pointer.offset].lasting, slot.moves[pointer.offset].unclear);
    }
  }
}

/// Makes a state in which `memory` exists, and so does whatever a declared pointer points at.
CudaState make_state(std::span<const trace::Operation> before,
                     std::span<const trace::Operation> after,
                     std::span<const AddressRange> memory) {
  CudaState cuda_state;
  const auto add = [&](std::uint64_t address, std::uint64_t bytes) {
    trace::Event found;
    found.kind = trace::Kind::memory_found;
    found.address = address;
    found.bytes = bytes;
    cuda_state.apply(found, false);
  };
  for (const AddressRange& range : memory) add(range.address, range.bytes);
  for (const auto& operations : {before, after}) {
    for (const trace::Operation& operation : operations) {
      add(operation.address, 1);
      add(operation.source, 1);
      if (!operation.kernel) continue;
      for (const trace::Field& field : operation.kernel->fields) {
        if (field.type >= trace::FieldType::pointer) {
          add(word_at(operation.arguments, field.offset), 1);
        }
      }
    }
  }
  return cuda_state;
}

}  // namespace

std::vector<Finding> compare_operations(std::span<const trace::Operation> before,
                                        std::span<const trace::Operation> after,
                                        std::span<const AddressRange> memory) {
  const CudaState cuda_state = make_state(before, after, memory);
  const auto same_type = [](const trace::Operation& a, const trace::Operation& b) {
    return operation_type(a) == operation_type(b);
  };
  // What lies between the common start and the common end is work that changed.
  const std::size_t shorter = std::min(before.size(), after.size());
  std::size_t head = 0;
  std::size_t tail = 0;
  while (head < shorter && same_type(before[head], after[head])) ++head;
  while (head + tail < shorter && same_type(before.rbegin()[tail], after.rbegin()[tail])) ++tail;

  std::vector<Finding> all;
  const auto collect = [&](const Findings& found) {  // Apart, since operations may lack stacks.
    for (Finding& finding : found.list()) all.push_back(std::move(finding));
  };
  for (const auto& operations : {after, before}) {
    if (operations.size() == head + tail) continue;
    const Call first = cuda_state.describe(operations[head]);
    Comparison comparison;
    comparison.added = {&first};
    Findings found;
    check_changing_work(comparison, found);
    collect(found);
  }
  for (std::size_t i = 0; i < head + tail; ++i) {
    const std::size_t from_end = head + tail - i;
    Slot slot;
    slot.always_capture_aware = false;
    slot.is_between_captures = true;
    slot.latest = cuda_state.describe(before[i < head ? i : before.size() - from_end]);
    Call later = cuda_state.describe(after[i < head ? i : after.size() - from_end]);
    note_changes(slot, later, Phase::steady);
    add_moves(slot, later);
    slot.latest = std::move(later);
    Findings found;
    check_frozen_value(slot, Scrutiny::steady, found);
    check_changing_address(slot, Scrutiny::steady, found);
    collect(found);
  }
  return errors_first(std::move(all));
}

}  // namespace stepgraph::rules
