#include "record/host_buffers.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <string_view>

#include "trace/hash.hpp"

namespace stepgraph::record {
namespace {

constexpr std::size_t most_buffers = 32;

std::uint64_t fingerprint(std::uint64_t address, std::uint64_t bytes) {
  constexpr std::uint64_t samples = 32;
  constexpr std::uint64_t sample_bytes = 256;
  const auto hash = [](std::uint64_t first, std::uint64_t size) {
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(first), size});
  };
  // A program may release memory that it has registered, without unregistering it.
  static const auto page_size = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  const std::uint64_t lead = address % page_size;
  if (msync(reinterpret_cast<void*>(address - lead), lead + bytes, MS_ASYNC) != 0) return 0;
  if (bytes <= samples * sample_bytes) return hash(address, bytes);
  std::uint64_t result = 0;
  for (std::uint64_t i = 0; i < samples; ++i) {
    const std::uint64_t offset = (bytes - sample_bytes) * i / (samples - 1);
    result = trace::hash_mix(result, hash(address + offset, sample_bytes));
  }
  return result;
}

}  // namespace

void HostBuffers::watch(std::uint64_t address, std::uint64_t bytes, bool captured) {
  for (Buffer& buffer : buffers_) {
    if (buffer.address != address || buffer.bytes != bytes) continue;
    buffer.captured |= captured;
    return;
  }
  if (buffers_.size() == most_buffers) {
    const auto eager = std::ranges::find(buffers_, false, &Buffer::captured);
    if (eager == buffers_.end() && !captured) return;
    buffers_.erase(eager == buffers_.end() ? buffers_.begin() : eager);
  }
  buffers_.push_back({address, bytes, fingerprint(address, bytes), captured});
}

void HostBuffers::forget(std::uint64_t address, std::uint64_t bytes) {
  std::erase_if(buffers_, [&](const Buffer& buffer) { return buffer.address - address < bytes; });
}

std::vector<trace::Event> HostBuffers::changes(bool all, std::uint64_t also) {
  std::vector<trace::Event> events;
  for (Buffer& buffer : buffers_) {
    if (!all && !buffer.captured && also - buffer.address >= buffer.bytes) continue;
    const std::uint64_t now = fingerprint(buffer.address, buffer.bytes);
    if (now == buffer.fingerprint) continue;
    buffer.fingerprint = now;
    trace::Event& event = events.emplace_back();
    event.kind = trace::Kind::host_write;
    event.address = buffer.address;
    event.bytes = buffer.bytes;
  }
  return events;
}

}  // namespace stepgraph::record
