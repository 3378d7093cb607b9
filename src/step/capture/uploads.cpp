#include "step/capture/uploads.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

namespace stepgraph::detail {
namespace {

using trace::Memory;

constexpr const char* staging = "stage an upload";
/// Saving a larger pinned source at every iteration would cost more than its upload.
constexpr std::size_t most_saved_pinned_bytes = std::size_t{1} << 20U;

/// Fails, where a plain read would crash, for device memory and for memory that is gone.
bool read_host(std::uint64_t address, std::span<std::byte> to) {
  while (!to.empty()) {
    const iovec local{to.data(), to.size()};
    const iovec remote{reinterpret_cast<void*>(address), to.size()};
    const ssize_t count = process_vm_readv(getpid(), &local, 1, &remote, 1, 0);
    if (count <= 0) return false;
    address += count;
    to = to.subspan(count);
  }
  return true;
}

std::uint64_t source_span(const cudaMemcpy3DParms& copy) {
  const auto [width, height, depth] = copy.extent;
  return ((depth - 1) * copy.srcPtr.ysize + height - 1) * copy.srcPtr.pitch + width;
}

bool may_copy_from_host(cudaGraph_t graph) {
  return std::ranges::any_of(cuda::nodes_of(graph), [](cudaGraphNode_t node) {
    const cudaGraphNodeType type = cuda::type_of(node);
    if (type != cudaGraphNodeTypeMemcpy) return type == cudaGraphNodeTypeGraph;
    cudaMemcpy3DParms copy{};
    cuda::check(cudaGraphMemcpyNodeGetParams(node, &copy), staging);
    return record::memory_at(copy.srcPtr.ptr) != Memory::device;
  });
}

}  // namespace

trace::Event describe_upload(std::uint64_t destination, std::uint64_t bytes) {
  return record::describe_call("_Z6uploadPvm", {destination, bytes});
}

void Uploads::begin(bool first, const cuda::Waiter& waiter) {
  is_stream_idle_ = first || has_pinned_;
  if (is_stream_idle_) waiter.wait_for_stream();
  if (!tap_ && (has_any_ || first)) {
    tap_.emplace([this](std::uint64_t address, std::uint64_t span) { hear({address, span}); });
  }
  const std::lock_guard lock{mutex_};
  is_listening_ = true;
}

void Uploads::hear(const Source& source) {
  const std::lock_guard lock{mutex_};
  std::byte first{};
  if (!is_listening_ || read_in_place_.contains(source) || !read_host(source.first, {&first, 1})) {
    return;
  }
  std::vector<std::byte> bytes(source.second);
  if (read_host(source.first, bytes)) heard_[source].push_back(std::move(bytes));
}

void Uploads::stage(Recording& recording, Exchange& exchange) {
  {
    const std::lock_guard lock{mutex_};
    is_listening_ = false;
  }
  read_in_place_.clear();
  const auto may_upload = [](const Segment& part) { return may_copy_from_host(part.graph.get()); };
  if (!recording.has_branches() && std::ranges::none_of(recording.segments, may_upload)) return;
  const plan::Graph& graph = recording.graph().model;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    const trace::Event& work = graph.nodes[node];
    if (work.kind == trace::Kind::copy && work.source_memory != Memory::device && work.bytes > 0) {
      stage_node(recording, node, exchange);
    }
  }
}

void Uploads::stage_node(Recording& recording, std::size_t number, Exchange& exchange) {
  trace::Event& work = recording.graph().model.nodes[number];
  cudaGraphNode_t node = recording.graph().handles[number].node;
  cudaMemcpy3DParms copy{};
  cuda::check(cudaGraphMemcpyNodeGetParams(node, &copy), staging);
  const Source source{work.source, source_span(copy)};
  const bool is_pageable = work.source_memory == Memory::pageable;
  const bool is_pinned = work.source_memory == Memory::pinned;
  recording.reads_host_buffers |= is_pinned;
  if (!is_pageable && !(is_pinned && source.second <= most_saved_pinned_bytes)) {
    read_in_place_.insert(source);
    return;
  }
  has_any_ = true;
  has_pinned_ |= is_pinned;
  std::deque<std::vector<std::byte>>& heard = heard_[source];
  if (heard.empty() || work.memory == Memory::pageable) {
    recording.needs_inspection |= is_pageable;
    return;
  }
  const std::vector<std::byte> bytes = std::move(heard.front());
  heard.pop_front();
  const std::span now{reinterpret_cast<const std::byte*>(source.first), bytes.size()};
  if (is_pinned && (!is_stream_idle_ || std::ranges::equal(bytes, now))) return;

  const auto staged = exchange.staging().copy_of(bytes, exchange.device());
  recording.footprint.used.push_back(staged);
  copy.srcPtr.ptr = address_of<void>(*staged);
  copy.srcPos = {};
  cuda::check(cudaGraphMemcpyNodeSetParams(node, &copy), staging);
  recording.footprint.notes.nodes[node].stand_in = recording.footprint.notes.stand_ins.size();
  work = describe_upload(work.address, work.bytes);
  recording.footprint.notes.stand_ins.push_back(work);
}

void Uploads::end() noexcept {
  {
    const std::lock_guard lock{mutex_};
    is_listening_ = false;
    heard_.clear();
  }
  if (!has_any_) tap_.reset();
}

}  // namespace stepgraph::detail
