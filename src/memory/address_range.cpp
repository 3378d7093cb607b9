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

CUmemAllocationProp properties(int device) {
  CUmemAllocationProp result{};
  result.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  result.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return result;
}

}  // namespace

class AddressRange::Physical {
 public:
  Physical(int device, std::size_t bytes) {
    const CUmemAllocationProp wanted = properties(device);
    const CUresult status = driver().create_memory(&handle_, bytes, &wanted, 0);
    if (status != CUDA_ERROR_OUT_OF_MEMORY) check(status, "get device memory");
    if (status == CUDA_SUCCESS) release_ = driver().release_memory;
  }
  Physical(const Physical&) = delete;
  Physical& operator=(const Physical&) = delete;
  ~Physical() {
    if (release_ != nullptr) release_(handle_);
  }

  explicit operator bool() const { return release_ != nullptr; }
  CUmemGenericAllocationHandle get() const { return handle_; }

 private:
  CUmemGenericAllocationHandle handle_ = 0;
  decltype(&cuMemRelease) release_ = nullptr;
};

AddressRange::AddressRange(int device, std::size_t bytes) : device_{device}, capacity_{bytes} {
  check(driver().reserve_addresses(&base_, bytes, 0, 0, 0), "reserve device addresses");
}

AddressRange::~AddressRange() {
  cuda::clean_up_on(device_, [this] {
    for (const auto& [begin, end] : piece_ends_) driver().unmap(base_ + begin, end - begin);
    driver().free_addresses(base_, capacity_);
  });
}

std::size_t AddressRange::granularity(int device) {
  const CUmemAllocationProp wanted = properties(device);
  std::size_t bytes = 0;
  check(driver().granularity(&bytes, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "use virtual memory on this GPU");
  return bytes;
}

bool AddressRange::map(std::span<const Range> ranges) {
  std::deque<Physical> pieces;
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

void AddressRange::attach(Range range, const Physical& memory) {
  const CUdeviceptr address = base_ + range.begin;
  check(driver().map(address, range.bytes(), 0, memory.get(), 0), "map device memory");
  const CUmemAccessDesc access{properties(device_).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const CUresult status = driver().set_access(address, range.bytes(), &access, 1);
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
    } else if (parts.front() != piece) {
      split(piece, parts, stream);
    }
  }
}

void AddressRange::split(Range piece, std::span<const Range> parts, cudaStream_t stream) {
  std::deque<Physical> copies;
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
