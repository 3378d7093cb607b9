#pragma once

#include "memory/storage.hpp"
#include "tensor/ports/exchange.hpp"

namespace stepgraph::detail {

/// A port's fixed device buffer, and its ring of slots in pinned memory. A step finds its ports
/// among the storages that its body used.
class PortStorage : public Storage {
 public:
  /// `kind` is the public class's name. A `depth` of 0 chooses by size. A slot in the ring is
  /// `ring_scale` times as large as the buffer.
  PortStorage(std::shared_ptr<Exchange> exchange, const char* kind, const std::string& name,
              std::size_t bytes, int depth, std::size_t ring_scale = 1);
  ~PortStorage() override;

  Exchange& exchange() const { return *exchange_; }
  std::uint64_t chunks() const { return slot_bytes_ / chunk_bytes; }
  Storage& buffer() const { return *buffer_; }
  std::byte* target() const { return address_; }
  /// For messages, such as `Input 'tokens'`.
  std::string title() const;

  std::shared_ptr<BodyRun> user() const override;

 protected:
  std::shared_ptr<BodyRun> require_body() const;
  std::size_t depth() const { return depth_; }
  std::size_t slot_bytes() const { return slot_bytes_; }
  std::byte* host_slot(std::size_t slot) const {
    return ring_.get() + slot * slot_bytes_ * ring_scale_;
  }
  /// Keeps the ring alive until `count` iterations have ended.
  void in_use_until(std::uint64_t count) { in_use_until_ = count; }

 private:
  std::shared_ptr<Exchange> exchange_;
  const char* kind_;
  std::size_t slot_bytes_;
  std::size_t ring_scale_;
  std::size_t depth_;
  std::shared_ptr<Storage> buffer_;
  std::byte* address_;
  cuda::Pinned ring_;
  std::uint64_t in_use_until_ = 0;
};

}  // namespace stepgraph::detail
