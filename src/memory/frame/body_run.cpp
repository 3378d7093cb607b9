#include "memory/frame/body_run.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "stepgraph/error.hpp"
#include "trace/hash.hpp"

namespace stepgraph::detail {
namespace {

thread_local ThreadWork this_thread;
std::atomic<std::uint64_t> segments_begun{0};

}  // namespace

class BodyRun::Temporary final : public Storage {
 public:
  Temporary(std::shared_ptr<BodyRun> body, const std::string& name, std::size_t bytes)
      : Storage{name, bytes}, body_{std::move(body)} {}
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary() override {
    const Lock lock{body_->mutex_};
    if (id_ && !body_->ended_) body_->temporaries_.free(*id_);
  }

  std::byte* use(ledger::Range /*part*/, Access /*access*/) override {
    const Lock lock{body_->mutex_};
    body_->require_running(*this);
    const bool is_ordered = this_thread.body == body_.get() && this_thread.is_ordered;
    return body_->temporaries_.use(id_, *this, !is_ordered);
  }
  bool is_temporary() const override { return true; }
  std::shared_ptr<BodyRun> user() const override { return body_; }

 private:
  std::shared_ptr<BodyRun> body_;
  std::optional<Temporaries::Id> id_;
};

BodyRun::Running::Running(BodyRun& body)
    : body_{body}, outer_{std::exchange(this_thread, {&body, &body.device(), false})} {
  body.device().exchange_body(body.shared_from_this());
}

BodyRun::Running::~Running() {
  this_thread = outer_;
  body_.device().exchange_body(nullptr);
  if (body_.ended_) return;
  cuda::clean_up_on(body_.device().ordinal(), [this] { body_.join_forks(); });
  const Lock lock{body_.mutex_};
  body_.ended_ = true;
  body_.used_.clear();
  body_.used_in_later_segments_.clear();
  body_.device().pool().end_temporaries(0);
}

BodyRun::Suspended::Suspended(Device& device)
    : device_{device},
      body_{device.exchange_body(nullptr)},
      outer_{std::exchange(this_thread, {})} {}

BodyRun::Suspended::~Suspended() {
  this_thread = outer_;
  device_.exchange_body(std::move(body_));
}

BodyRun::Arm::Arm(BodyRun& body, cudaStream_t stream, const Scope& scope) : body_{body} {
  const Lock lock{body.mutex_};
  outer_ = std::exchange(body.scope_, scope);
  body.forks_.enter_arm(stream);
  if (!body.is_captured()) return;
  body.temporaries_.book().open_fork();
  body.log_.begin_graph(stream);
}

BodyRun::Arm::~Arm() {
  const Lock lock{body_.mutex_};
  cuda::clean_up_on(body_.device().ordinal(), [this] { body_.join_forks(); });
  body_.forks_.leave_arm();
  body_.scope_ = outer_;
  if (!body_.is_captured()) return;
  body_.temporaries_.book().join_fork();
  body_.log_.leave_graph();
}

BodyRun::BodyRun(std::shared_ptr<Device> device, Options options)
    : device_{std::move(device)},
      options_{std::move(options)},
      temporaries_{*device_, log_, options_.memory},
      forks_{*device_, options_.memory.reuse == ledger::Reuse::never},
      scope_{.random = {options_.state}},
      serial_{++segments_begun} {
  if (options_.collects_declarations)
    declarations_.emplace(log_.notes(), options_.collects_origins);
}

const ThreadWork& BodyRun::here() { return this_thread; }

std::shared_ptr<BodyRun> BodyRun::find(const Device* home) {
  // This thread's own body outlives the result, which so need not count as an owner.
  if (this_thread.body != nullptr) return {std::shared_ptr<void>{}, this_thread.body};
  return this_thread.device == nullptr && home != nullptr ? home->body() : nullptr;
}

ThreadWork BodyRun::begin_operation(BodyRun* body, Device* device, cudaStream_t stream,
                                    Operation kind, Source source) {
  if (body == nullptr) body = this_thread.body;
  bool is_ordered = false;
  if (body != nullptr) {
    const Lock lock{body->mutex_};
    body->temporaries_.next_operation();
    if (body->declarations_) body->declarations_->begin(stream, kind, source);
    is_ordered = kind != Operation::call && body->forks_.owns(stream);
  }
  return std::exchange(this_thread, {body, device, is_ordered});
}

void BodyRun::end_operation(const ThreadWork& outer) noexcept {
  if (BodyRun* body = std::exchange(this_thread, outer).body) {
    body->with_declarations([](Declarations& declared) { declared.end(); });
  }
}

void BodyRun::require_running(const Storage& storage) const {
  if (!ended_) return;
  throw UsageError{storage.describe() +
                   " is a temporary of an iteration that has ended; allocate what must last from "
                   "the Context, before the step"};
}

std::shared_ptr<Storage> BodyRun::allocate(std::size_t bytes, const std::string& name) {
  return std::make_shared<Temporary>(shared_from_this(), name, bytes);
}

std::byte* BodyRun::allocate_on(cudaStream_t stream, std::size_t bytes, const std::string& name) {
  const Lock lock{mutex_};
  const BorrowedStorage block{name, nullptr, bytes, nullptr};
  require_running(block);
  temporaries_.next_operation();
  std::optional<Temporaries::Id> id;
  std::byte* address = temporaries_.use(id, block, !forks_.owns(stream));
  raw_blocks_[address] = id.value_or(0);
  return address;
}

void BodyRun::free_on(cudaStream_t stream, std::byte* block) {
  const Lock lock{mutex_};
  const auto entry = raw_blocks_.extract(block);
  if (entry.empty()) throw UsageError{"a block that the step did not allocate cannot be freed"};
  if (ended_) return;
  std::optional id{entry.mapped()};
  temporaries_.use(id, BorrowedStorage{"", block, 0, nullptr}, !forks_.owns(stream));
  temporaries_.free(entry.mapped());
}

void BodyRun::retain(Storage& storage, bool in_later_segments) {
  const Lock lock{mutex_};
  if (ended_) return;
  auto& later = used_in_later_segments_;
  if (in_later_segments && std::ranges::count(later, storage.shared_from_this()) == 0) {
    later.push_back(storage.shared_from_this());
  }
  if (storage.last_retained_by_.exchange(serial_, std::memory_order_relaxed) == serial_) return;
  storage.note_user(*device_);
  used_.push_back(storage.shared_from_this());
}

void BodyRun::note_recorded(cudaEvent_t event) {
  const Lock lock{mutex_};
  recorded_events_.push_back(event);
}

cudaStream_t BodyRun::stream() const {
  const Lock lock{mutex_};
  return forks_.stream();
}

cudaStream_t BodyRun::arm_stream() const {
  const Lock lock{mutex_};
  return forks_.arm_stream();
}

bool BodyRun::is_in_arm() const {
  const Lock lock{mutex_};
  return forks_.is_in_arm();
}

int BodyRun::open_fork() {
  const Lock lock{mutex_};
  temporaries_.release_if_safe();
  const int fork = forks_.open();
  temporaries_.book().open_fork();
  return fork;
}

bool BodyRun::is_open(int fork) const {
  const Lock lock{mutex_};
  return !ended_ && forks_.is_open(fork);
}

cudaStream_t BodyRun::stream_of(int fork) const {
  const Lock lock{mutex_};
  return forks_.stream_of(fork);
}

void BodyRun::join(int fork) {
  const Lock lock{mutex_};
  if (!is_open(fork)) return;
  forks_.join(fork);
  temporaries_.book().join_fork();
}

void BodyRun::join_forks() {
  const Lock lock{mutex_};
  for (auto fork = forks_.innermost(); fork && !ended_; fork = forks_.innermost()) join(*fork);
}

Random BodyRun::random() {
  const Lock lock{mutex_};
  if (scope_.repeats) {
    throw UsageError{
        "Frame::random inside run_while would give every pass the same numbers; call it before the "
        "loop, and have the kernel split it by a count of passes"};
  }
  return scope_.random.split(scope_.sequences++);
}

std::array<BodyRun::Scope, 2> BodyRun::begin_branch(bool repeats) {
  const Lock lock{mutex_};
  temporaries_.release_if_safe();
  return {next_scope(repeats), next_scope(repeats)};
}

BodyRun::Scope BodyRun::next_scope(bool repeats) {
  const std::uint64_t index = ++scope_.parts;
  return {.id = trace::hash_mix(scope_.id, index),
          .random = scope_.random.split(~index),
          .repeats = repeats || scope_.repeats};
}

BodyRun::Scope BodyRun::enter_next_scope() {
  const Lock lock{mutex_};
  return scope_ = next_scope(false);
}

void BodyRun::run_collective(const std::shared_ptr<cuda::Alarm>& group, cudaStream_t stream,
                             trace::Event meaning, const std::function<void()>& work) {
  const Lock lock{mutex_};
  options_.on_collective(group);
  if (declarations_) declarations_->withdraw();
  is_captured() ? log_.stand_in_for(stream, std::move(meaning), work) : work();
}

void BodyRun::begin_segment() {
  const Lock lock{mutex_};
  log_.begin_graph(device_->stream());
}

std::vector<std::shared_ptr<Storage>> BodyRun::end_segment() {
  const Lock lock{mutex_};
  join_forks();
  if (is_captured()) {
    log_.end_graph();
    log_.leave_graph();
  }
  temporaries_.end_segment();
  for (const auto& storage : used_in_later_segments_) retain(*storage);
  serial_ = ++segments_begun;  // So that the next segment notes its own uses.
  const auto begin = static_cast<std::ptrdiff_t>(std::exchange(segment_begin_, used_.size()));
  return {used_.begin() + begin, used_.end()};
}

BodyRun::Footprint BodyRun::finish() {
  const Lock lock{mutex_};
  ended_ = true;
  used_in_later_segments_.clear();
  Footprint footprint{.layout = {},
                      .followed_plan = temporaries_.book().followed_plan(),
                      .used = std::move(used_),
                      .notes = std::move(log_.notes()),
                      .recorded_events = std::move(recorded_events_)};
  footprint.layout = temporaries_.book().close();
  device_->pool().end_temporaries(footprint.layout.live_peak_bytes);
  return footprint;
}

}  // namespace stepgraph::detail
