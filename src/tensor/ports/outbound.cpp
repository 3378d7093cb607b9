#include "tensor/ports/outbound.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <span>
#include <utility>

#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::detail {
namespace {

bool is_tagged(std::size_t bytes) { return bytes <= most_tagged_chunks * chunk_bytes; }

// The device wrote the word before the flag that the host has seen, so it is already on its way.
std::uint32_t await_word(TaggedWord& word, std::uint64_t tag) {
  using Clock = std::chrono::steady_clock;
  std::optional<Clock::time_point> limit;
  for (bool is_late = false;; is_late = Clock::now() > *limit) {
    const TaggedWord seen = std::atomic_ref{word}.load(std::memory_order_acquire);
    if (seen >> 32U == tag) return static_cast<std::uint32_t>(seen);
    if (is_late) throw Error{"an iteration has ended, but its Output never arrived"};
    if (!limit) limit = Clock::now() + std::chrono::seconds{10};
  }
}

}  // namespace

Outbound::Outbound(std::shared_ptr<Exchange> exchange, const std::string& name, std::size_t bytes,
                   int depth)
    : PortStorage{std::move(exchange), "Output", name, bytes, depth, is_tagged(bytes) ? 2U : 1U} {
  if (!is_tagged(bytes)) return;
  untagged_.resize(ledger::round_up(bytes, sizeof(std::uint32_t)) / sizeof(std::uint32_t));
  std::fill(host_slot(0), host_slot(this->depth()), std::byte{0});
}

Publication Outbound::publication() const {
  return {target(), host_slot(0), chunks(), static_cast<std::uint32_t>(depth()),
          static_cast<std::uint32_t>(untagged_.size())};
}

std::byte* Outbound::use(ledger::Range /*part*/, Access /*access*/) {
  const std::shared_ptr<BodyRun> body = require_body();
  if (body->is_in_arm()) {
    throw UsageError{title() +
                     " cannot be used inside a branch, because a graph would send it whichever "
                     "arm ran; copy to it afterwards"};
  }
  body->retain(*this, !BodyRun::here().is_ordered);  // A raw address may be used after a Break.
  return target();
}

void Outbound::make_room() {
  const std::uint64_t next = exchange().launched();
  while (!in_flight_.empty() && in_flight_.front().sequence + depth() <= next) {
    exchange().waiter().wait_for(in_flight_.front().sequence + 1);
    collect();
  }
}

void Outbound::expect(std::uint64_t sequence, std::int64_t iteration) {
  in_use_until(sequence + 1);
  in_flight_.push_back({sequence, exchange().first_ticket(), iteration});
}

std::span<const std::byte> Outbound::value_of(std::uint64_t sequence) {
  std::byte* slot = host_slot(sequence % depth());
  if (untagged_.empty()) return {slot, bytes()};
  for (std::size_t i = 0; i < untagged_.size(); ++i) {
    untagged_[i] = await_word(reinterpret_cast<TaggedWord*>(slot)[i], tag_of(sequence));
  }
  return std::as_bytes(std::span{untagged_}).first(bytes());
}

void Outbound::collect() {
  const std::uint64_t finished = exchange().waiter().finished();
  exchange().waiter().poll();  // An aborted collective ends too, with wrong results.
  for (; !in_flight_.empty() && in_flight_.front().sequence < finished; in_flight_.pop_front()) {
    const Expected& arrived = in_flight_.front();
    const std::span<const std::byte> value = value_of(arrived.sequence);
    if (newest_ && newest_->first_ticket == arrived.first_ticket) {
      if (std::ranges::equal(value, newest_value_)) continue;
      if (!iterations_.empty()) {  // An earlier segment's value, which nobody has taken.
        iterations_.pop_back();
        values_.resize(values_.size() - bytes());
      }
    }
    values_.insert(values_.end(), value.begin(), value.end());
    iterations_.push_back(arrived.iteration);
    newest_ = arrived;
    newest_value_.assign(value.begin(), value.end());
  }
}

bool Outbound::may_be_replaced(bool flushes) const {
  if (!newest_) return false;
  if (!in_flight_.empty()) return in_flight_.front().first_ticket == newest_->first_ticket;
  const Device& device = exchange().device();
  return device.is_in_break() && newest_->first_ticket == exchange().first_ticket() &&
         !(flushes && device.is_break_thread());
}

void Outbound::take(std::vector<std::int64_t>& iterations, std::vector<std::byte>& values,
                    bool flushes) {
  collect();
  iterations = std::exchange(iterations_, {});
  values = std::exchange(values_, {});
  if (iterations.empty() || !may_be_replaced(flushes)) return;
  iterations_ = {iterations.back()};
  values_ = newest_value_;
  iterations.pop_back();
  values.resize(values.size() - bytes());
}

void Outbound::newest(std::vector<std::int64_t>& iterations, std::vector<std::byte>& values) {
  collect();
  if (!newest_) throw UsageError{"no step has written " + title() + " yet"};
  iterations = {newest_->iteration};
  values = newest_value_;
}

}  // namespace stepgraph::detail
