#include "memory/storage.hpp"

#include <algorithm>
#include <ranges>

#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::detail {

std::string Storage::describe() const {
  return name_.empty() ? "an unnamed tensor of " + ledger::format_bytes(bytes_) : "'" + name_ + "'";
}

std::shared_ptr<BodyRun> Storage::user() const {
  if (BodyRun::here().device != nullptr) return BodyRun::find(nullptr);
  std::unique_lock lock{mutex_};
  const std::shared_ptr<Device> home = users_.empty() ? nullptr : users_.front().lock();
  lock.unlock();
  return BodyRun::find(home.get());
}

void Storage::note_user(Device& device) {
  const std::weak_ptr<Device> user = device.weak_from_this();
  const auto is_user = [&](const auto& known) {
    return !known.owner_before(user) && !user.owner_before(known);
  };
  const std::lock_guard lock{mutex_};
  if (std::ranges::none_of(users_, is_user)) users_.push_back(user);
}

void Storage::release_after_users(const std::shared_ptr<void>& owner, std::size_t first) noexcept {
  for (const auto& user : users_ | std::views::drop(first)) {
    if (const auto device = user.lock()) device->release_after_work(owner);
  }
}

BorrowedStorage::~BorrowedStorage() {
  if (owner_.use_count() > 0) release_after_users(owner_, 0);
}

std::byte* BorrowedStorage::use(ledger::Range /*part*/, Access /*access*/) {
  if (const auto body = user()) body->retain(*this);
  if (Device* device = BodyRun::here().device) note_user(*device);
  return memory_;
}

void throw_freed_memory(const std::string& message) {
  throw HazardError{"error[freed-memory]: " + message, {{"freed-memory", message}}};
}

}  // namespace stepgraph::detail
