#include "memory/peer_storage.hpp"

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
  pages_ = device_->pool().allocate_shareable(*this, tag);
}

void PeerStorage::import_from(const ledger::Descriptor& exported, std::size_t mapped_bytes,
                              const std::string& tag) {
  pages_ = device_->pool().import_pages(*this, tag, exported, mapped_bytes);
}

std::string PeerStorage::offer(const std::string& description) {
  if (!offers_.contains(description)) {
    offers_.try_emplace(description, ledger::Parcel{pages_->memory.exported(), description});
  }
  return offers_.at(description).handle();
}

bool PeerStorage::has_offered(const std::string& description, const std::string& handle) const {
  const auto found = offers_.find(description);
  return found != offers_.end() && found->second.handle() == handle;
}

std::byte* PeerStorage::use(ledger::Range /*part*/, Access /*access*/) {
  if (Device* other = BodyRun::here().device) note_user(*other);
  if (BodyRun* body = BodyRun::here().body) body->retain(*this);
  return pages_->addresses.base();
}

}  // namespace stepgraph::detail
