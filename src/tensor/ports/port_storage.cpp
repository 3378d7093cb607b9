#include "tensor/ports/port_storage.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::detail {
namespace {

std::size_t choose_depth(std::size_t bytes, int wanted) {
  constexpr std::size_t ring_budget = std::size_t{1} << 20U;
  if (bytes == 0) throw UsageError{"a port needs at least one element"};
  if (wanted < 0 || wanted > static_cast<int>(ticket_count)) {
    throw UsageError{fmt::format("a port's depth is from 1 to {}, not {}", ticket_count, wanted)};
  }
  if (wanted > 0) return static_cast<std::size_t>(wanted);
  return std::clamp<std::size_t>(ring_budget / bytes, 3, ticket_count);
}

}  // namespace

PortStorage::PortStorage(std::shared_ptr<Exchange> exchange, const char* kind,
                         const std::string& name, std::size_t bytes, int depth,
                         std::size_t ring_scale)
    : Storage{name, bytes},
      exchange_{std::move(exchange)},
      kind_{kind},
      slot_bytes_{ledger::round_up(bytes, chunk_bytes)},
      ring_scale_{ring_scale},
      depth_{choose_depth(bytes, depth)},
      buffer_{exchange_->allocate(slot_bytes_, name.empty() ? kind : name)},
      address_{address_of<std::byte>(*buffer_)},
      ring_{cuda::make_pinned(depth_ * slot_bytes_ * ring_scale)} {}

PortStorage::~PortStorage() { exchange_->waiter().outlast(in_use_until_); }

std::string PortStorage::title() const {
  return name().empty() ? fmt::format("an unnamed {} of {}", kind_, ledger::format_bytes(bytes()))
                        : fmt::format("{} '{}'", kind_, name());
}

std::shared_ptr<BodyRun> PortStorage::user() const { return BodyRun::find(&exchange_->device()); }

std::shared_ptr<BodyRun> PortStorage::require_body() const {
  std::shared_ptr<BodyRun> body = user();
  if (body == nullptr || &body->device() != &exchange_->device()) {
    throw UsageError{title() +
                     " has a device address only inside the body of a step of its Context"};
  }
  return body;
}

}  // namespace stepgraph::detail
