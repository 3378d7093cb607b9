#include "tensor/ports/outbound.hpp"

#include <utility>

#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::detail {

Outbound::Outbound(std::shared_ptr<Exchange> exchange, const std::string& name, std::size_t bytes,
                   int depth)
    : PortStorage{std::move(exchange), "Output", name, bytes, depth} {}

Publication Outbound::publication() const { return {target(), host_slot(0), chunks(), depth()}; }

std::byte* Outbound::use(ledger::Range part, Access access) {
  std::byte* address = PortStorage::use(part, access);
  if (Body::current()->is_in_arm()) {
    throw UsageError{title() +
                     " cannot be used inside a branch, because a graph would send it whichever "
                     "arm ran; copy to it afterwards"};
  }
  return address;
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
  in_flight_.push_back({sequence, iteration});
}

void Outbound::collect() {
  const std::uint64_t finished = exchange().waiter().finished();
  exchange().waiter().poll();  // An aborted collective ends too, with wrong results.
  const std::byte* value = nullptr;
  for (; !in_flight_.empty() && in_flight_.front().sequence < finished; in_flight_.pop_front()) {
    value = host_slot(in_flight_.front().sequence % depth());
    values_.insert(values_.end(), value, value + bytes());
    iterations_.push_back(in_flight_.front().iteration);
  }
  if (value == nullptr) return;
  newest_iteration_ = iterations_.back();
  newest_value_.assign(value, value + bytes());
}

void Outbound::take(std::vector<std::int64_t>& iterations, std::vector<std::byte>& values) {
  collect();
  iterations = std::exchange(iterations_, {});
  values = std::exchange(values_, {});
}

void Outbound::newest(std::vector<std::int64_t>& iterations, std::vector<std::byte>& values) {
  collect();
  if (newest_value_.empty()) throw UsageError{"no step has written " + title() + " yet"};
  iterations = {newest_iteration_};
  values = newest_value_;
}

}  // namespace stepgraph::detail
