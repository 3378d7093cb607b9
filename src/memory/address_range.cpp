#include "memory/address_range.hpp"

#include <deque>

#include "cuda/check.hpp"
#include "cuda/device_guard.hpp"
#include "cuda/driver.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::detail {
namespace {

using cuda::check;
using cuda::driver;
using ledger::Range;

CUresult grant_access(int device, CUdeviceptr address, std::size_t bytes) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return driver().set_access(address, bytes, &access, 1);
}

}  // namespace

AddressRange::AddressRange(int device, std::size_t bytes) : device_{device}, capacity_{bytes} {
  check(driver().reserve_addresses(&base_, bytes, 0, 0, 0), "reserve device addresses");
}

AddressRange::~AddressRange() {
  cuda::clean_up_on(device_, [this] {
    for (const auto& [begin, end] : piece_ends_) driver().unmap(base_ + begin, end - begin);
    driver().free_addresses(base_, capacity_);
  });
}

void AddressRange::open_to(int peer) {
  if (peer != device_ && !peers_.contains(peer)) {
    for (const auto& [begin, end] : piece_ends_) {
      check(grant_access(peer, base_ + begin, end - begin), "open device memory to another GPU");
    }
  }
  peers_.insert(peer);
}

bool AddressRange::map(std::span<const Range> ranges) {
  std::deque<PhysicalMemory> pieces;
  for (const Range& range : ranges) {
    if (range.end > capacity_ || !pieces.emplace_back(device_, range.bytes())) return false;
  }
  std::size_t attached = 0;
  try {
    for (; attached < ranges.size(); ++attached) attach(ranges[attached], pieces[attached]);
  } catch (const CudaError& error) {
    for (const Range& range : ranges.first(attached)) detach(range);
    if (error.code() != cudaErrorMemoryAllocation) throw;
    return false;  // Page tables take device memory too.
  }
  return true;
}

void AddressRange::attach(Range range, const PhysicalMemory& memory) {
  const CUdeviceptr address = base_ + range.begin;
  check(driver().map(address, range.bytes(), 0, memory.get(), 0), "map device memory");
  CUresult status = grant_access(device_, address, range.bytes());
  for (const int peer : peers_) {
    if (status == CUDA_SUCCESS && peer != device_) {
      status = grant_access(peer, address, range.bytes());
    }
  }
  if (status != CUDA_SUCCESS) driver().unmap(address, range.bytes());
  check(status, "map device memory");
  piece_ends_.emplace(range.begin, range.end);
  mapped_.add(range);
}

void AddressRange::detach(Range piece) {
  check(driver().unmap(base_ + piece.begin, piece.bytes()), "unmap device memory");
  piece_ends_.erase(piece.begin);
  mapped_.remove(piece);
}

void AddressRange::unmap_from(std::size_t offset) {
  while (!piece_ends_.empty() && piece_ends_.rbegin()->second > offset) {
    detach({piece_ends_.rbegin()->first, piece_ends_.rbegin()->second});
  }
}

void AddressRange::unmap_below(std::size_t offset) {
  while (!piece_ends_.empty() && piece_ends_.begin()->second <= offset) {
    detach({piece_ends_.begin()->first, piece_ends_.begin()->second});
  }
}

void AddressRange::shrink_to(const ledger::RangeSet& wanted, cudaStream_t stream) {
  for (const auto& [begin, end] : std::map{piece_ends_}) {
    const Range piece{begin, end};
    const std::vector<Range> parts = wanted.within(piece);
    if (parts.empty()) {
      detach(piece);
    } else if (parts.front() != piece && peers_.empty()) {
      split(piece, parts, stream);
    }
  }
}

void AddressRange::split(Range piece, std::span<const Range> parts, cudaStream_t stream) {
  std::deque<PhysicalMemory> copies;
  for (const Range& part : parts) {
    if (!copies.emplace_back(device_, part.bytes())) return;
  }
  {
    AddressRange window{device_, piece.bytes()};
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Range there{parts[i].begin - piece.begin, parts[i].end - piece.begin};
      window.attach(there, copies[i]);
      check(cudaMemcpyAsync(window.base() + there.begin, base() + parts[i].begin, there.bytes(),
                            cudaMemcpyDeviceToDevice, stream),
            "move device memory");
      check(cudaStreamSynchronize(stream), "move device memory");
    }
  }
  detach(piece);
  for (std::size_t i = 0; i < parts.size(); ++i) attach(parts[i], copies[i]);
}

}  // namespace stepgraph::detail
