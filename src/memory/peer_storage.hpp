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
                   const std::string& tag);

  const Device& home() const { return *device_; }
  const PeerPages& pages() const { return *pages_; }

  /// The handle under which the pages can be fetched with this description, for as long as this
  /// storage lives. The callers of these two hold the home's turn.
  std::string offer(const std::string& description);
  bool has_offered(const std::string& description, const std::string& handle) const;

  std::byte* use(ledger::Range part, Access access) override;
  bool is_shared_with_peers() const override { return true; }

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<PeerPages> pages_;
  std::map<std::string, ledger::Offer> offers_;
};

}  // namespace stepgraph::detail
