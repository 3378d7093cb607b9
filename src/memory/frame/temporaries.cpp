#include "memory/frame/temporaries.hpp"

#include <algorithm>
#include <utility>

namespace stepgraph::detail {

using ledger::Reuse;

Temporaries::Temporaries(Device& device, CaptureLog& log, const Options& options)
    : device_{device}, log_{log}, options_{options}, book_{options.reuse, options.plan} {
  if (options.expects_exposure) book_.expose();
}

std::byte* Temporaries::use(std::optional<Id>& id, const Storage& storage, bool exposes) {
  if (exposes && !book_.has_exposed()) expose();
  if (!id) id = place(storage);
  book_.use(*id);
  return device_.pool().arena() + book_.range(*id).begin;
}

void Temporaries::free(Id id) {
  book_.free(id);
  device_.pool().note_temporary_freed(book_.range(id));
}

void Temporaries::next_operation() {
  ++operations_;
  book_.next_operation();
  note_loose_memory();
}

void Temporaries::note_loose_memory() {
  if (options_.reuse != Reuse::captured || noted_loose_ == book_.loosened()) return;
  after_loose_ = log_.frontier();
  noted_loose_ = book_.loosened();
}

void Temporaries::expose() {
  const cuda::DeviceGuard guard{device_.ordinal()};
  note_loose_memory();
  if (!after_loose_.empty()) log_.order_rest_after(std::exchange(after_loose_, {}));
  if (options_.reuse == Reuse::eager && book_.loosened() > 0) {
    options_.unwatched([this] { device_.waiter().wait_for_stream(); });
  }
  book_.expose();
}

void Temporaries::release_if_safe() {
  constexpr std::size_t bytes_worth_a_node = 16 << 10;
  note_loose_memory();
  if (options_.reuse != Reuse::captured || book_.held_bytes() == 0) return;
  const std::size_t nodes = std::max(operations_, log_.counted_nodes());
  if (walked_nodes_ > options_.barrier_budget && book_.held_bytes() / bytes_worth_a_node < nodes) {
    return;
  }
  if (log_.try_barrier()) book_.release_held();
  walked_nodes_ += log_.counted_nodes();
}

void Temporaries::end_segment() {
  if (options_.reuse != Reuse::captured) return;
  book_.release_held();
  noted_loose_ = book_.loosened();
  after_loose_.clear();
}

Temporaries::Id Temporaries::place(const Storage& storage) {
  const cuda::DeviceGuard guard{device_.ordinal()};
  release_if_safe();
  const Id id = book_.place(storage.bytes(), storage.name());
  if (try_to_back(id)) {
    device_.pool().note_temporary(book_.range(id), storage.name());
    if (options_.reuse == Reuse::never) poison(book_.range(id));
    return id;
  }
  book_.undo_place();
  if (book_.held_bytes() > 0 && options_.reuse == Reuse::eager) {
    options_.unwatched([this] { device_.pool().wait_for_device(); });
  } else if (book_.held_bytes() == 0 || !log_.try_barrier()) {
    device_.pool().out_of_memory(storage.describe(), storage.bytes(), &book_);
  }
  book_.release_held();
  return place(storage);
}

bool Temporaries::try_to_back(Id id) {
  Pool& pool = device_.pool();
  const std::size_t end = book_.range(id).end;
  if (pool.has_arena(end)) return true;
  if (options_.reuse == Reuse::eager && book_.held_bytes() > options_.most_held_bytes) return false;
  bool has_grown = false;
  options_.unwatched([&] { has_grown = pool.try_grow_arena(end); });
  return has_grown;
}

// A stream of the user's may be the first to write the block, so the poison must be there by then.
void Temporaries::poison(ledger::Range range) {
  constexpr int all_ones = 0xff;  // NaN in every floating type, and -1 in the signed ones.
  options_.unwatched([&] {
    cuda::check(cudaMemsetAsync(device_.pool().arena() + range.begin, all_ones, range.bytes(),
                                device_.stream()),
                "poison a temporary");
    device_.waiter().wait_for_stream();
  });
}

}  // namespace stepgraph::detail
