#include "memory/frame/body_run.hpp"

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
  cuda::clean_up_on(body_.device_->ordinal(), [this] { body_.join_forks(); });
  const Lock lock{body_.mutex_};
  body_.ended_ = true;
  body_.used_.clear();
  body_.device_->pool().end_temporaries(0);
}

Body::Suspended::Suspended() : body_{std::exchange(current_body, nullptr)} {}

Body::Suspended::~Suspended() { current_body = body_; }

Body::Arm::Arm(Body& body, cudaStream_t stream) : body_{body}, outer_stream_{body.stream_} {
  const Lock lock{body.mutex_};
  body.release_held_if_joined(true);  // There can be no barrier inside an arm.
  if (body.is_captured()) body.book_.open_fork();
  body.stream_ = stream;
  ++body.depth_;
}

Body::Arm::~Arm() {
  const Lock lock{body_.mutex_};
  cuda::clean_up_on(body_.device_->ordinal(), [this] { body_.join_forks(); });
  --body_.depth_;
  body_.stream_ = outer_stream_;
  if (body_.is_captured()) body_.book_.join_fork();
}

Body::Body(std::shared_ptr<Device> device, Reuse reuse, const ledger::Layout* plan,
           void (*wait_for_device)())
    : device_{std::move(device)},
      stream_{device_->stream()},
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

Declarations* Body::declarations() {
  if (current_body == nullptr) return nullptr;
  auto& collected = current_body->declarations_;
  return collected ? &*collected : nullptr;
}

bool Body::begin_operation(cudaStream_t stream, Operation kind) {
  if (Declarations* declared = declarations()) declared->begin(stream, kind);
  bool ordered = false;
  if (Body* body = current_body) {
    const Lock lock{body->mutex_};
    body->book_.next_operation();
    ordered = stream == body->stream_ ||
              std::ranges::any_of(body->open_forks_, [&](const OpenFork& fork) {
                return body->stream_of(fork.id) == stream;
              });
  }
  return std::exchange(in_ordered_operation, ordered);
}

void Body::end_operation(bool was_ordered) noexcept {
  in_ordered_operation = was_ordered;
  if (Declarations* declared = declarations()) declared->end();
}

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
  release_held_if_joined(exposed);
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

void Body::release_held_if_joined(bool exposes) {
  if (is_captured() && book_.awaits_barrier(exposes) && frontier_.try_barrier(device_->stream())) {
    book_.release_held();
  }
}

int Body::open_fork() {
  const Lock lock{mutex_};
  release_held_if_joined(false);
  const auto is_taken = [this](std::size_t side) {
    return std::ranges::any_of(open_forks_, [&](const OpenFork& fork) {
      return fork.depth == depth_ && fork.side == side;
    });
  };
  std::size_t side = 1;  // 0 is the arm's own.
  while (is_taken(side)) ++side;
  cudaStream_t stream = stream_;
  if (reuse_ != Reuse::never) {
    const Device::SideStream& fork = device_->side_stream(depth_, side);
    stream = fork.stream.get();
    cuda::order_after(stream, stream_, fork.event);
  }
  const auto id = static_cast<int>(fork_streams_.size());
  fork_streams_.push_back(stream);
  open_forks_.push_back({id, depth_, side, stream_});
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
  if (open->depth < depth_) throw UsageError{"a fork from outside a branch cannot be joined in it"};
  if (reuse_ != Reuse::never) {
    cuda::order_after(open->parent, stream_of(fork),
                      device_->side_stream(open->depth, open->side).event);
  }
  open_forks_.erase(open);
  book_.join_fork();
}

void Body::join_forks() {
  const Lock lock{mutex_};
  while (!open_forks_.empty() && open_forks_.back().depth >= depth_) join(open_forks_.back().id);
}

void Body::exempt(cudaStream_t stream, const std::function<void()>& work) {
  const Lock lock{mutex_};
  is_captured() ? frontier_.exempt(stream, work) : work();
}

std::vector<std::shared_ptr<Storage>> Body::end_segment() {
  const Lock lock{mutex_};
  join_forks();
  if (is_captured()) frontier_.close(stream_);
  serial_ = ++bodies_made;  // So that the next segment notes its own uses.
  const auto begin = static_cast<std::ptrdiff_t>(std::exchange(segment_begin_, used_.size()));
  return {used_.begin() + begin, used_.end()};
}

void Body::order_reuse(cudaGraph_t graph) {
  const Lock lock{mutex_};
  std::exchange(frontier_, {}).enforce_barriers(graph);
  book_.release_held();
}

Body::Footprint Body::finish() {
  const Lock lock{mutex_};
  ended_ = true;
  Footprint footprint{
      .layout = {}, .followed_plan = book_.followed_plan(), .used = std::move(used_)};
  footprint.layout = book_.close();
  device_->pool().end_temporaries(footprint.layout.live_peak_bytes);
  return footprint;
}

}  // namespace stepgraph::detail
