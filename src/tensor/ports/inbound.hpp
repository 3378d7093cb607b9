#pragma once

#include <vector>

#include "tensor/ports/port_storage.hpp"

namespace stepgraph::detail {

/// The ring of an Input or a Value. The host fills the open slot, and the next iteration copies it
/// to the fixed buffer: a small slot through its ticket, and a large one from a twin in
/// device memory, which is uploaded while earlier iterations run. Calls need the device's turn.
class Inbound final : public PortStorage {
 public:
  Inbound(std::shared_ptr<Exchange> exchange, const std::string& name, std::size_t element_bytes,
          std::size_t elements, std::size_t rows, int depth, bool persists);
  ~Inbound() override;

  void write(const void* elements, std::size_t count, const void* padding);
  void write_row(std::int64_t row, const void* elements, std::size_t count);
  void keep();

  /// Throws UsageError unless an iteration may read this port now.
  void require_ready() const;
  /// Notes that an iteration read it.
  void consume() { fresh_ = persists_; }

  /// Whether `source` is in device memory.
  bool is_uploaded() const { return twins_ != nullptr; }
  const std::byte* source() const;
  /// Notes that the open slot is being read until `count` iterations have ended.
  void delivered_by(std::uint64_t count);

  std::byte* use(ledger::Range part, Access access) override;
  bool is_read_only() const override { return persists_; }

 private:
  std::byte* open_slot();
  void upload(ledger::Range part);
  void complete();

  std::size_t element_bytes_;
  bool persists_;
  std::shared_ptr<Storage> twins_;
  std::byte* twin_address_ = nullptr;
  std::vector<std::uint64_t> free_after_;
  std::size_t slot_ = 0;
  std::vector<bool> rows_set_;
  std::size_t rows_missing_ = 0;
  bool posted_ = false;
  bool ever_set_ = false;
  bool fresh_ = false;
};

}  // namespace stepgraph::detail
