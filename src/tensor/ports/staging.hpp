#pragma once

#include <memory>
#include <span>

#include "memory/device.hpp"
#include "memory/storage.hpp"

namespace stepgraph::detail {

/// Pinned copies of what bodies upload. Any thread may call it.
class Staging {
 public:
  Staging();

  /// Its memory is used again once it is gone, and the work that `device` had by then has ended.
  std::shared_ptr<Storage> copy_of(std::span<const std::byte> bytes, Device& device);
  std::size_t used_bytes() const;
  void release_unused();

 private:
  struct Blocks;

  std::shared_ptr<Blocks> blocks_;
};

}  // namespace stepgraph::detail
