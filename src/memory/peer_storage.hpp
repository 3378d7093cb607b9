#pragma once

#include <map>

#include "ledger/handover.hpp"
#include "memory/device.hpp"
#include "memory/storage.hpp"

namespace stepgraph::detail {

/// The memory of a shareable tensor, or of an imported one. See Note [Pages for peers].
class PeerStorage final : public Storage {
 public:
  /// One of `allocate` and `import_from` must follow.
  PeerStorage(std::shared_ptr<Device> device, const std::string& name, std::size_t bytes);
  PeerStorage(const PeerStorage&) = delete;
  PeerStorage& operator=(const PeerStorage&) = delete;
  ~PeerStorage() override;

  void allocate(const std::string& tag);
  void import_from(const ledger::Descriptor& exported, std::size_t mapped_bytes,
                   std::uint64_t identity, const std::string& tag);

  /// The storage through which `home` already reaches the pages with this identity, if any.
  static std::shared_ptr<PeerStorage> find(Device& home, std::uint64_t identity);

  /// A random number, which is the same in every process that has these pages.
  std::uint64_t identity() const { return identity_; }
  const Device& home() const { return *device_; }
  const PeerPages& pages() const { return *pages_; }

  /// The handle under which the pages can be fetched with this description, for as long as this
  /// storage lives. The caller holds the home's turn.
  std::string offer(const std::string& description);

  std::byte* use(ledger::Range part, Access access) override;
  bool is_shared_with_peers() const override { return true; }

 private:
  std::shared_ptr<Device> device_;
  std::uint64_t identity_ = 0;
  std::shared_ptr<PeerPages> pages_;
  std::map<std::string, ledger::Offer> offers_;
};

}  // namespace stepgraph::detail
