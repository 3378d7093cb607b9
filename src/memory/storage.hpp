// The memory behind a tensor and its views.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "ledger/bytes.hpp"
#include "stepgraph/tensor.hpp"

namespace stepgraph::detail {

class BodyRun;
class Device;

class Storage : public std::enable_shared_from_this<Storage> {
 public:
  Storage(std::string name, std::size_t bytes) : name_{std::move(name)}, bytes_{bytes} {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  const std::string& name() const { return name_; }
  std::size_t bytes() const { return bytes_; }
  /// That of the tensor for which it was made. Views may differ.
  DType dtype() const { return dtype_; }
  void set_dtype(DType dtype) { dtype_ = dtype; }
  /// For messages: the name in quotes, or the size where there is no name.
  std::string describe() const;

  /// Notes a use of the bytes in `part`, and returns the address of byte 0. Throws if they cannot
  /// be used now.
  virtual std::byte* use(ledger::Range part, Access access) = 0;
  /// Notes that `part` has been given new contents.
  virtual void rewritten(ledger::Range /*part*/) {}
  /// Why a step cannot run over this memory now, or nothing if it can.
  virtual std::string obstacle() const { return {}; }
  /// Whether no step may write it, so that taking its address can only be for a read.
  virtual bool is_read_only() const { return false; }
  virtual bool is_temporary() const { return false; }
  /// Whether another process may read or write it at any time.
  virtual bool is_shared_with_peers() const { return false; }
  /// The body for which this thread would be using it, if any.
  virtual std::shared_ptr<BodyRun> user() const;
  /// Notes that work on this Context's stream uses it. The first is its home.
  void note_user(Device& device);

 protected:
  /// Lets go of `owner` once the work that has been queued by the users, from the `first` on, ends.
  void release_after_users(const std::shared_ptr<void>& owner, std::size_t first) noexcept;
  bool has_guests() const { return users_.size() > 1; }

 private:
  friend class BodyRun;

  std::string name_;
  std::size_t bytes_;
  DType dtype_ = DType::byte;
  std::atomic<std::uint64_t> last_retained_by_{0};
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<Device>> users_;
};

/// Memory that the user allocated.
class BorrowedStorage final : public Storage {
 public:
  BorrowedStorage(std::string name, void* memory, std::size_t bytes, std::shared_ptr<void> owner)
      : Storage{std::move(name), bytes},
        memory_{static_cast<std::byte*>(memory)},
        owner_{std::move(owner)} {}
  BorrowedStorage(const BorrowedStorage&) = delete;
  BorrowedStorage& operator=(const BorrowedStorage&) = delete;
  ~BorrowedStorage() override;

  std::byte* use(ledger::Range part, Access access) override;

 private:
  std::byte* memory_;
  std::shared_ptr<void> owner_;
};

/// Throws the HazardError of the rule `freed-memory`.
[[noreturn]] void throw_freed_memory(const std::string& message);

}  // namespace stepgraph::detail
