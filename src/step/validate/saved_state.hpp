// Host copies of device memory, for `Step::verify()`.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "memory/device.hpp"
#include "memory/storage.hpp"

namespace stepgraph::detail {

struct Difference {
  std::size_t first;  ///< An index of elements.
  std::size_t count;
  double in_a;
  double in_b;
};

/// Elements differ if their bits do, unless they are floating and no further apart than
/// `tolerance` times the largest finite magnitude in `a`. This makes no CUDA call.
std::optional<Difference> find_difference(DType dtype, std::span<const std::byte> a,
                                          std::span<const std::byte> b, double tolerance);

/// Its copies are in the order of the Context's stream, and calls wait for them.
class SavedState {
 public:
  struct Part {
    std::byte* address;
    std::size_t bytes;
    std::shared_ptr<Storage> storage;  ///< Null for memory that is put back but not compared.
    std::size_t offset = 0;            ///< Within the storage.
    std::vector<std::byte> contents{};
  };

  explicit SavedState(Device& device) : device_{&device} {}

  void save(Part part);
  void restore() const;
  const std::vector<Part>& parts() const { return parts_; }

  /// What is on the device now.
  std::vector<std::byte> read(const Part& part) const;

 private:
  void copy(void* to, const void* from, std::size_t bytes) const;

  Device* device_;
  std::vector<Part> parts_;
};

}  // namespace stepgraph::detail
