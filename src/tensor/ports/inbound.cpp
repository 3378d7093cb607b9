#include "tensor/ports/inbound.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"
#include "stepgraph/tensor.hpp"

namespace stepgraph::detail {
namespace {
/// What one block of the first kernel reads across the bus in a single round trip.
constexpr std::size_t most_direct_bytes = 16 << 10;
}  // namespace

Inbound::Inbound(std::shared_ptr<Exchange> exchange, const std::string& name,
                 std::size_t element_bytes, std::size_t elements, std::size_t rows, int depth,
                 bool persists)
    : PortStorage{std::move(exchange), persists ? "Value" : "Input", name, element_bytes * elements,
                  depth},
      element_bytes_{element_bytes},
      persists_{persists},
      free_after_(this->depth()),
      rows_set_(rows) {
  if (bytes() <= most_direct_bytes) return;
  twins_ = this->exchange().allocate(this->depth() * slot_bytes(), title() + " uploads");
  twin_address_ = address_of<std::byte>(*twins_);
}

Inbound::~Inbound() {
  if (!twins_) return;
  cuda::clean_up_on(exchange().device().ordinal(), [this] { exchange().wait_for_uploads(); });
}

std::byte* Inbound::open_slot() {
  exchange().waiter().wait_for(free_after_[slot_]);
  return host_slot(slot_);
}

// A second set may rewrite the slot under an upload in flight. Its own upload comes after that one.
void Inbound::upload(ledger::Range part) {
  if (!twins_) return;
  cuda::check(cudaMemcpyAsync(twin_address_ + slot_ * slot_bytes() + part.begin,
                              host_slot(slot_) + part.begin, part.bytes(), cudaMemcpyHostToDevice,
                              exchange().begin_upload()),
              "upload an Input");
}

void Inbound::complete() {
  rows_missing_ = 0;
  ever_set_ = fresh_ = true;
  if (!posted_) exchange().post(std::static_pointer_cast<Inbound>(shared_from_this()));
  posted_ = true;
}

void Inbound::write(const void* elements, std::size_t count, const void* padding) {
  const std::size_t capacity = bytes() / element_bytes_;
  if (count > capacity || (count < capacity && padding == nullptr)) {
    throw UsageError{
        fmt::format("{} holds {} elements, and was given {}", title(), capacity, count)};
  }
  std::byte* slot = open_slot();
  std::copy_n(static_cast<const std::byte*>(elements), count * element_bytes_, slot);
  if (count < capacity) {
    std::byte* rest = slot + count * element_bytes_;
    const std::size_t rest_bytes = bytes() - count * element_bytes_;
    std::memcpy(rest, padding, element_bytes_);
    for (std::size_t done = element_bytes_; done < rest_bytes; done *= 2) {
      std::memcpy(rest + done, rest, std::min(done, rest_bytes - done));
    }
  }
  upload({0, bytes()});
  complete();
}

void Inbound::write_row(std::int64_t row, const void* elements, std::size_t count) {
  const std::size_t row_bytes = bytes() / rows_set_.size();
  const auto index = static_cast<std::size_t>(row);
  if (index >= rows_set_.size() || count * element_bytes_ != row_bytes) {
    throw UsageError{fmt::format("{} has {} rows of {} elements, and was given {} for row {}",
                                 title(), rows_set_.size(), row_bytes / element_bytes_, count,
                                 row)};
  }
  std::memcpy(open_slot() + index * row_bytes, elements, row_bytes);
  upload({index * row_bytes, (index + 1) * row_bytes});
  if (posted_) return;
  if (rows_missing_ == 0) {
    rows_set_.assign(rows_set_.size(), false);
    rows_missing_ = rows_set_.size();
  }
  if (!rows_set_[index]) --rows_missing_;
  rows_set_[index] = true;
  if (rows_missing_ == 0) complete();
}

void Inbound::keep() {
  if (!ever_set_) throw UsageError{title() + " was never set, so there is nothing to keep"};
  fresh_ = true;
}

void Inbound::require_ready() const {
  if (rows_missing_ > 0) {
    throw UsageError{fmt::format(
        "row {} of {} was not set",
        std::find(rows_set_.begin(), rows_set_.end(), false) - rows_set_.begin(), title())};
  }
  if (!ever_set_) throw UsageError{title() + " was never set"};
  if (!fresh_) {
    throw UsageError{title() +
                     " was not set again since a step last read it; set it, or call "
                     "keep() to use the same data"};
  }
}

const std::byte* Inbound::source() const {
  return twins_ ? twin_address_ + slot_ * slot_bytes() : host_slot(slot_);
}

void Inbound::delivered_by(std::uint64_t count) {
  in_use_until(count);
  free_after_[slot_] = count;
  slot_ = (slot_ + 1) % depth();
  posted_ = false;
}

std::byte* Inbound::use(ledger::Range /*part*/, Access access) {
  const std::shared_ptr<BodyRun> body = require_body();
  body->retain(*this);
  if (persists_ && access == Access::write) throw UsageError{"a step cannot write to " + title()};
  if (!body->is_captured()) require_ready();  // A graph is checked at its launch.
  return target();
}

}  // namespace stepgraph::detail
