#include "record/host_buffers.hpp"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <string_view>
#include <utility>

#include "trace/hash.hpp"

namespace stepgraph::record {
namespace {

constexpr std::size_t most_buffers = 32;

std::uint64_t head_of(std::uint64_t address, std::uint64_t bytes) {
  constexpr std::uint64_t head_bytes = 128;
  return std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(address), std::min(bytes, head_bytes)});
}

}  // namespace

bool is_host_memory(std::uint64_t address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{reinterpret_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
}

bool is_mapped(std::uint64_t address, std::uint64_t bytes) {
  static const auto page_size = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  const std::uint64_t lead = address % page_size;
  return msync(reinterpret_cast<void*>(address - lead), lead + bytes, MS_ASYNC) == 0;
}

std::uint64_t fingerprint(std::uint64_t address, std::uint64_t bytes) {
  constexpr std::uint64_t samples = 32;
  constexpr std::uint64_t sample_bytes = 256;
  const auto hash = [](std::uint64_t first, std::uint64_t size) {
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(first), size});
  };
  // A program may release memory that it has registered, without unregistering it.
  if (!is_mapped(address, bytes)) return 0;
  if (bytes <= samples * sample_bytes) return hash(address, bytes);
  std::uint64_t result = 0;
  for (std::uint64_t i = 0; i < samples; ++i) {
    const std::uint64_t offset = (bytes - sample_bytes) * i / (samples - 1);
    result = trace::hash_mix(result, hash(address + offset, sample_bytes));
  }
  return result;
}

std::uint64_t HostBuffers::watch(std::uint64_t address, std::uint64_t bytes, bool captured,
                                 bool is_cudas) {
  for (Buffer& buffer : buffers_) {
    if (buffer.address != address || buffer.bytes != bytes) continue;
    buffer.captured |= captured;
    return buffer.fingerprint;
  }
  if (buffers_.size() == most_buffers) {
    const auto eager = std::ranges::find(buffers_, false, &Buffer::captured);
    if (eager == buffers_.end() && !captured) return 0;
    buffers_.erase(eager == buffers_.end() ? buffers_.begin() : eager);
  }
  buffers_.push_back({address, bytes, fingerprint(address, bytes), captured, is_cudas,
                      is_cudas ? head_of(address, bytes) : 0});
  return buffers_.back().fingerprint;
}

void HostBuffers::distrust() {
  for (Buffer& buffer : buffers_) buffer.is_cudas = false;
}

void HostBuffers::forget(std::uint64_t address, std::uint64_t bytes) {
  std::erase_if(buffers_, [&](const Buffer& buffer) { return buffer.address - address < bytes; });
}

void HostBuffers::Buffer::look(std::uint32_t flags, std::vector<trace::Event>& events) {
  if (is_cudas) head = head_of(address, bytes);
  const std::uint64_t now = record::fingerprint(address, bytes);
  if (std::exchange(fingerprint, now) == now) return;
  trace::Event& event = events.emplace_back();
  event.kind = trace::Kind::host_write;
  event.flags = flags;
  event.address = address;
  event.bytes = bytes;
}

std::vector<trace::Event> HostBuffers::changes(bool all, std::uint64_t also) {
  std::vector<trace::Event> events;
  for (Buffer& buffer : buffers_) {
    if (all || buffer.captured || also - buffer.address < buffer.bytes) buffer.look(0, events);
  }
  return events;
}

std::vector<trace::Event> HostBuffers::recent_changes() {
  std::vector<trace::Event> events;
  for (Buffer& buffer : buffers_) {
    if (buffer.is_cudas && buffer.head != head_of(buffer.address, buffer.bytes)) {
      buffer.look(trace::flag::timed, events);
    }
  }
  return events;
}

}  // namespace stepgraph::record
