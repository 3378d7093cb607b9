#include "memory/peer_storage.hpp"

#include <random>

#include "memory/frame/body_run.hpp"

namespace stepgraph::detail {

PeerStorage::PeerStorage(std::shared_ptr<Device> device, const std::string& name, std::size_t bytes)
    : Storage{name, bytes}, device_{std::move(device)} {
  note_user(*device_);
}

// The pages are unmapped with their last owner, which must wait for the work that is queued.
PeerStorage::~PeerStorage() {
  if (!pages_) return;
  offers_.clear();
  cuda::clean_up_on(device_->ordinal(), [this] { device_->pool().forget(*pages_); });
  release_after_users(pages_, 0);
}

void PeerStorage::allocate(const std::string& tag) {
  std::random_device random;
  identity_ = std::uniform_int_distribution<std::uint64_t>{}(random);
  pages_ = device_->pool().allocate_shareable(*this, tag);
}

void PeerStorage::import_from(const ledger::Descriptor& exported, std::size_t mapped_bytes,
                              std::uint64_t identity, const std::string& tag) {
  identity_ = identity;
  pages_ = device_->pool().import_pages(*this, tag, exported, mapped_bytes);
}

std::string PeerStorage::offer(const std::string& description) {
  if (!offers_.contains(description)) {
    offers_.try_emplace(description, ledger::Parcel{pages_->memory.exported(), description});
  }
  return offers_.at(description).handle();
}

std::shared_ptr<PeerStorage> PeerStorage::find(Device& home, std::uint64_t identity) {
  for (const auto& storage : home.pool().peer_storages()) {
    auto known = std::static_pointer_cast<PeerStorage>(storage);
    if (known->identity_ == identity) return known;
  }
  return nullptr;
}

std::byte* PeerStorage::use(ledger::Range /*part*/, Access /*access*/) {
  if (Device* other = BodyRun::here().device) note_user(*other);
  if (BodyRun* body = BodyRun::here().body) body->retain(*this);
  return pages_->addresses.base();
}

}  // namespace stepgraph::detail
