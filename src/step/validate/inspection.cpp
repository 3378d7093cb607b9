#include "step/validate/inspection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "cuda/driver.hpp"
#include "record/host_buffers.hpp"
#include "rules/checks/checks.hpp"

namespace stepgraph::detail {
namespace {

using rules::Rule;
using trace::Event;
using trace::Kind;

bool may_be_address(std::uint64_t word) { return word >> 32U != 0 && word >> 48U == 0; }

template <class Visit>
void each_address(const plan::Graph& graph, const Visit& visit) {
  for (const Event& node : graph.nodes) {
    record::each_word(node, [&](std::uint64_t word, std::uint32_t offset) {
      if (may_be_address(word)) visit(node, word, offset);
    });
  }
}

/// Words inside structs of unknown layout may be garbage, so only these are judged.
bool is_declared_pointer(const Event& node, std::uint32_t offset) {
  if (offset == record::no_offset) return true;
  return std::ranges::any_of(node.kernel->fields, [&](const trace::Field& field) {
    const bool is_whole_parameter = node.kernel->parameters[field.parameter].size == field.size;
    return field.offset == offset && field.type >= trace::FieldType::pointer && is_whole_parameter;
  });
}

cudaPointerAttributes attributes_of(std::uint64_t address) {
  cudaPointerAttributes attributes{};
  cuda::ignore(cudaPointerGetAttributes(&attributes, reinterpret_cast<const void*>(address)));
  return attributes;
}

bool exists(std::uint64_t address, const Pool& pool) {
  if (address - reinterpret_cast<std::uintptr_t>(pool.arena()) < pool.arena_capacity()) return true;
  if (pool.owns(address)) return pool.storage_at(address) != nullptr;
  // Libraries pass host pointers that their kernels never read, so those are not taken for freed.
  return attributes_of(address).type != cudaMemoryTypeUnregistered ||
         record::is_host_memory(address);
}

/// The address before it counts too, for the end of a range. But where CUDA's memory has been, the
/// host may have mapped its own since, and a neighbour counts only if the graph uses it.
bool is_freed(std::uint64_t address, const plan::Graph& graph, const Pool& pool,
              const KnownPointers& before, KnownPointers& now) {
  const bool is_foreign = !pool.owns(address);
  if (is_foreign && attributes_of(address).type != cudaMemoryTypeUnregistered) {
    now.insert(address);
    return false;
  }
  if (!is_foreign || !before.contains(address))
    return !exists(address, pool) && !exists(address - 1, pool);
  now.insert(address);
  const auto ends_here = [&](const rules::AddressRange& range) {
    return range.address + range.bytes == address;
  };
  return std::ranges::none_of(foreign_memory(graph, pool), ends_here);
}

void check_pointer(const Event& node, std::uint64_t address, bool is_gone, Device& device,
                   std::vector<rules::Finding>& found) {
  if (is_gone) {
    found.push_back({Rule::freed_memory, rules::Level::error,
                     fmt::format("{} points into freed memory", rules::describe(node)),
                     "a replay would use whatever is there now, or fault",
                     "keep the memory for as long as the graph, or reset the step"});
  }
  if (node.kind != Kind::kernel || device.pool().owns(address)) return;
  const cudaPointerAttributes attributes = attributes_of(address);
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != device.ordinal() &&
      attributes.devicePointer == nullptr && !cuda::is_open_to(device.ordinal(), address)) {
    found.push_back({Rule::wrong_device, rules::Level::error,
                     fmt::format("{} runs on device {} with a pointer into device {}'s memory",
                                 rules::describe(node), device.ordinal(), attributes.device),
                     "the kernel faults when it touches the memory",
                     "allocate on the step's device; or use open_to_device for a Context's memory, "
                     "and enable peer access for your own"});
  }
}

void add_allocations(const plan::Graph& graph, const Pool& pool,
                     std::map<std::uint64_t, std::uint64_t>& sizes) {
  std::unordered_set<std::uint64_t> seen;
  each_address(graph, [&](const Event&, std::uint64_t word, std::uint32_t) {
    if (pool.owns(word) || !seen.insert(word).second) return;
    const cudaMemoryType type = attributes_of(word).type;
    CUdeviceptr base = 0;
    std::size_t bytes = 0;
    if ((type == cudaMemoryTypeDevice || type == cudaMemoryTypeManaged) &&
        cuda::driver().allocation_range(&base, &bytes, word) == CUDA_SUCCESS) {
      sizes[base] = bytes;
    }
  });
}

std::vector<rules::AddressRange> ranges_of(const std::map<std::uint64_t, std::uint64_t>& sizes) {
  std::vector<rules::AddressRange> ranges;
  ranges.reserve(sizes.size());
  for (const auto& [address, bytes] : sizes) ranges.push_back({address, bytes});
  return ranges;
}

}  // namespace

void retain_reached(const plan::Graph& graph, Pool& pool, Recording& recording) {
  auto& used = recording.footprint.used;
  std::unordered_set<std::shared_ptr<Storage>> known{used.begin(), used.end()};
  each_address(graph, [&](const Event&, std::uint64_t word, std::uint32_t) {
    auto storage = pool.storage_at(word);
    if (storage && known.insert(storage).second) used.push_back(std::move(storage));
  });
}

std::vector<rules::Finding> inspect(const plan::Graph& graph, const Recording& recording,
                                    Device& device, Mode mode, KnownPointers& known) {
  std::vector<rules::Finding> all;
  if (recording.is_empty) {
    all.push_back({Rule::escaped_work, rules::Level::error, "the step's body captured no work",
                   "replaying it does nothing", "launch the step's work on Frame::stream()"});
  }
  const auto report = [&](const Event& node, std::vector<rules::Finding> found) {
    for (rules::Finding& finding : found) {
      finding.stack = node.stack;
      if ((node.allowed & rules::bit(finding.rule)) == 0) all.push_back(std::move(finding));
    }
  };
  if (const auto& target = recording.footprint.notes.first_upload; target && mode == Mode::replay) {
    all.push_back({Rule::host_buffer, rules::Level::error,
                   fmt::format("the body uploads to {} with Frame::upload", *target),
                   "a replay runs no host code, so it would upload the same bytes again",
                   "use a stepgraph::Input, or run the step in recapture mode"});
  }
  if (recording.records_other_events && mode == Mode::replay) {
    all.push_back({Rule::frozen_value, rules::Level::error,
                   "the event that is given to Frame::record changes between steps",
                   "every replay would record the event that it captured",
                   "record one event in every step, or give each its own key"});
  }
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Event& node = graph.nodes[index];
    if (!graph.notes[index].is_beside_branch || !node.is_operation()) continue;
    report(
        node,
        {{Rule::escaped_work, rules::Level::error,
          fmt::format("{} is inside a branch, but on the stream outside it", rules::describe(node)),
          "every replay would run it once, whatever the condition",
          "ask for Frame::stream() inside the arm, and pass it to libraries again"}});
  }
  const KnownPointers before = std::exchange(known, {});
  each_address(graph, [&](const Event& node, std::uint64_t word, std::uint32_t offset) {
    if (!is_declared_pointer(node, offset)) return;
    std::vector<rules::Finding> found;
    check_pointer(node, word, is_freed(word, graph, device.pool(), before, known), device, found);
    report(node, std::move(found));
  });
  for (const Event& node : graph.nodes) report(node, inspect_copy(node));
  return all;
}

std::vector<rules::Finding> inspect_copy(const Event& node) {
  if (node.kind != Kind::copy) return {};
  rules::TracedStep copy;
  copy.calls.push_back({node, {}});
  copy.calls[0].own_thread = true;
  rules::Findings found;
  rules::check_pageable_copy(copy, found);
  return found.list();
}

std::vector<rules::AddressRange> foreign_memory(const plan::Graph& graph, const Pool& pool) {
  std::map<std::uint64_t, std::uint64_t> sizes;
  add_allocations(graph, pool, sizes);
  return ranges_of(sizes);
}

std::vector<rules::AddressRange> reachable_memory(const plan::Graph& before,
                                                  const plan::Graph& after, const Pool& pool) {
  std::map<std::uint64_t, std::uint64_t> sizes;
  for (const plan::Graph* graph : {&before, &after}) {
    add_allocations(*graph, pool, sizes);
    each_address(*graph, [&](const Event&, std::uint64_t word, std::uint32_t) {
      if (pool.owns(word)) sizes[word] = 1;
    });
  }
  return ranges_of(sizes);
}

}  // namespace stepgraph::detail
