#include "memory/body.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "stepgraph/error.hpp"

namespace stepgraph::detail {
namespace {

using ledger::Reuse;

thread_local Body* current_body = nullptr;
thread_local bool in_ordered_operation = false;
std::atomic<std::uint64_t> bodies_made{0};

}  // namespace

class Body::Temporary final : public Storage {
 public:
  Temporary(std::shared_ptr<Body> body, const std::string& name, std::size_t bytes)
      : Storage{name, bytes}, body_{std::move(body)} {}
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary() override {
    const Lock lock{body_->mutex_};
    if (!id_ || body_->ended_) return;
    body_->book_.free(*id_);
    body_->device_->pool().note_temporary_freed(body_->book_.range(*id_));
  }

  std::byte* use(ledger::Range /*part*/, Access /*access*/) override {
    return body_->use(id_, *this);
  }

 private:
  std::shared_ptr<Body> body_;
  std::optional<Id> id_;
};

Body::Running::Running(Body& body) : body_{body} { current_body = &body; }

Body::Running::~Running() {
  current_body = nullptr;
  if (body_.ended_) return;
  cuda::clean_up_on(body_.device_->ordinal(), [this] { body_.join_all(); });
  const Lock lock{body_.mutex_};
  body_.ended_ = true;
  body_.used_.clear();
  body_.device_->pool().end_temporaries(0);
}

Body::Body(std::shared_ptr<Device> device, Reuse reuse, const ledger::Layout* plan,
           void (*wait_for_device)())
    : device_{std::move(device)},
      reuse_{reuse},
      wait_for_device_{wait_for_device},
      serial_{++bodies_made},
      book_{reuse, plan} {}

Body* Body::current() { return current_body; }

std::shared_ptr<Storage> Body::allocate(std::size_t bytes, const std::string& name) {
  return std::make_shared<Temporary>(shared_from_this(), name, bytes);
}

void Body::retain(Storage& storage) {
  if (storage.last_retained_by_.exchange(serial_, std::memory_order_relaxed) == serial_) return;
  used_.push_back(storage.shared_from_this());
}

bool Body::begin_operation(cudaStream_t stream) {
  bool ordered = false;
  if (Body* body = current_body) {
    const Lock lock{body->mutex_};
    body->book_.next_operation();
    ordered = stream == body->device_->stream() ||
              std::ranges::any_of(body->open_forks_, [&](const OpenFork& fork) {
                return body->stream_of(fork.id) == stream;
              });
  }
  return std::exchange(in_ordered_operation, ordered);
}

void Body::end_operation(bool was_ordered) noexcept { in_ordered_operation = was_ordered; }

std::byte* Body::use(std::optional<Id>& id, const Storage& storage) {
  const Lock lock{mutex_};
  if (ended_) {
    throw UsageError{storage.describe() +
                     " is a temporary of an iteration that has ended; allocate what must last "
                     "from the Context, before the step"};
  }
  const bool exposed = !in_ordered_operation;
  if (!id) id = place(storage, exposed);
  book_.use(*id, exposed);
  return device_->pool().arena() + book_.range(*id).begin;
}

Body::Id Body::place(const Storage& storage, bool exposed) {
  const cuda::DeviceGuard guard{device_->ordinal()};
  release_held_if_joined();
  const Id id = book_.place(storage.bytes(), storage.name(), exposed);
  Pool& pool = device_->pool();
  const std::size_t end = book_.range(id).end;
  if (!pool.try_grow_arena(end)) {
    book_.undo_place();
    if (reuse_ != Reuse::eager || (!exposed && !book_.has_held())) {
      pool.out_of_memory(storage.describe(), storage.bytes(), &book_);
    }
    // The last resort of an eager iteration: with the device idle, no foreign fork is at work.
    wait_for_device_();
    book_.release_held();
    return place(storage, false);
  }
  pool.note_temporary(book_.range(id), storage.name());
  if (reuse_ == Reuse::never) {
    constexpr int all_ones = 0xff;  // NaN in every floating type, and -1 in the signed ones.
    const ledger::Range range = book_.range(id);
    cuda::check(cudaMemsetAsync(device_->pool().arena() + range.begin, all_ones, range.bytes(),
                                device_->stream()),
                "poison a temporary");
    if (exposed) wait_for_device_();
  }
  return id;
}

void Body::release_held_if_joined() {
  if (reuse_ == Reuse::captured && book_.has_held() && frontier_.try_barrier(device_->stream())) {
    book_.release_held();
  }
}

int Body::open_fork() {
  const Lock lock{mutex_};
  release_held_if_joined();
  std::size_t side = 0;
  while (std::ranges::find(open_forks_, side, &OpenFork::side) != open_forks_.end()) ++side;
  cudaStream_t stream = device_->stream();
  if (reuse_ != Reuse::never) {
    const Device::SideStream& fork = device_->side_stream(side);
    stream = fork.stream.get();
    cuda::order_after(stream, device_->stream(), fork.event);
  }
  const auto id = static_cast<int>(fork_streams_.size());
  fork_streams_.push_back(stream);
  open_forks_.push_back({id, side});
  book_.open_fork();
  return id;
}

bool Body::is_open(int fork) const {
  const Lock lock{mutex_};
  return !ended_ && std::ranges::find(open_forks_, fork, &OpenFork::id) != open_forks_.end();
}

cudaStream_t Body::stream_of(int fork) const {
  const Lock lock{mutex_};
  return fork_streams_[static_cast<std::size_t>(fork)];
}

void Body::join(int fork) {
  const Lock lock{mutex_};
  if (!is_open(fork)) return;
  const auto open = std::ranges::find(open_forks_, fork, &OpenFork::id);
  if (reuse_ != Reuse::never) {
    cuda::order_after(device_->stream(), stream_of(fork), device_->side_stream(open->side).event);
  }
  open_forks_.erase(open);
  book_.join_fork();
}

void Body::join_all() {
  const Lock lock{mutex_};
  while (!open_forks_.empty()) join(open_forks_.back().id);
}

Body::Footprint Body::finish() {
  const Lock lock{mutex_};
  join_all();
  if (reuse_ == Reuse::captured) frontier_.close(device_->stream());
  ended_ = true;
  Footprint footprint{
      .layout = {}, .followed_plan = book_.followed_plan(), .used = std::move(used_)};
  footprint.layout = book_.close();
  device_->pool().end_temporaries(footprint.layout.live_peak_bytes);
  return footprint;
}

}  // namespace stepgraph::detail
