#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "tensor/ports/port_storage.hpp"

namespace stepgraph::detail {

/// The ring of an Output. Iteration n writes slot `n % depth`, so the host first moves that slot's
/// last result to ordinary memory, where it waits to be drained. Calls need the device's turn.
///
/// Each segment that may have written the Output publishes it, and a later segment's value replaces
/// an earlier one's.
class Outbound final : public PortStorage {
 public:
  Outbound(std::shared_ptr<Exchange> exchange, const std::string& name, std::size_t bytes,
           int depth);

  std::byte* use(ledger::Range part, Access access) override;

  Publication publication() const;
  /// Frees the slot of the next iteration.
  void make_room();
  /// Notes that iteration `sequence` of the Context, which is `iteration` of its step, publishes.
  void expect(std::uint64_t sequence, std::int64_t iteration);

  /// How many iterations must end before every result has arrived.
  std::uint64_t due() const { return in_flight_.empty() ? 0 : in_flight_.back().sequence + 1; }
  /// Hands over the results that have arrived, and are their iteration's last. Only a Break that
  /// `flushes` gets that of an iteration which is under way.
  void take(std::vector<std::int64_t>& iterations, std::vector<std::byte>& values, bool flushes);
  /// Copies the last result that has arrived, drained or not.
  void newest(std::vector<std::int64_t>& iterations, std::vector<std::byte>& values);

 private:
  struct Expected {
    std::uint64_t sequence;
    std::uint64_t first_ticket;
    std::int64_t iteration;
  };

  /// The result of an iteration that has ended. It lasts until the next call.
  std::span<const std::byte> value_of(std::uint64_t sequence);
  void collect();
  bool may_be_replaced(bool flushes) const;

  std::vector<std::uint32_t> untagged_;  // Empty unless results come as TaggedWords.
  std::deque<Expected> in_flight_;
  std::vector<std::int64_t> iterations_;
  std::vector<std::byte> values_;
  std::optional<Expected> newest_;
  std::vector<std::byte> newest_value_;
};

}  // namespace stepgraph::detail
