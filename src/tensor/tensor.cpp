#include "stepgraph/tensor.hpp"

#include <fmt/format.h>

#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {
namespace {

const char* name_of(DType type) {
  constexpr const char* names[] = {"fp32", "bf16", "fp16", "int32", "int64", "byte"};
  return names[static_cast<int>(type)];
}

std::string describe(const AnyTensor& tensor) {
  return fmt::format("{} ({} {})", TensorInternals::storage(tensor).describe(),
                     name_of(tensor.dtype()), tensor.shape().str());
}

}  // namespace

detail::Storage& TensorInternals::storage(const AnyTensor& tensor) {
  if (!tensor) throw UsageError{"the tensor has no memory: it is new, or was moved from"};
  return *tensor.storage_;
}

AnyTensor::AnyTensor(std::shared_ptr<detail::Storage> storage, std::size_t offset, DType dtype,
                     const Shape& shape)
    : storage_{std::move(storage)}, offset_{offset}, shape_{shape}, dtype_{dtype} {}

const std::string& AnyTensor::name() const { return TensorInternals::storage(*this).name(); }

void* AnyTensor::address(detail::Access access) const {
  detail::Storage& storage = TensorInternals::storage(*this);
  void* first = storage.use(TensorInternals::part(*this), access) + offset_;
  if (const auto body = storage.user()) {
    body->with_declarations([&](auto& declared) {
      declared.touch(first, bytes(), storage.is_read_only() ? detail::Access::read : access,
                     &storage);
    });
  }
  return first;
}

AnyTensor AnyTensor::reshaped(const Shape& shape) const {
  if (!storage_ || shape.size() != size()) {
    throw UsageError{fmt::format("cannot reshape {} to {}", describe(*this), shape.str())};
  }
  return {storage_, offset_, dtype_, shape};
}

AnyTensor AnyTensor::sliced(std::int64_t begin, std::int64_t end) const {
  if (!storage_ || shape_.rank() == 0 || begin < 0 || begin > end || end > shape_[0]) {
    throw UsageError{fmt::format("{} has no rows {} to {}", describe(*this), begin, end)};
  }
  const std::size_t skipped =
      static_cast<std::size_t>(begin * shape_.row().size()) * size_of(dtype_);
  return {storage_, offset_ + skipped, dtype_, shape_.with_rows(end - begin)};
}

AnyTensor AnyTensor::reinterpreted(DType dtype) const {
  const std::size_t element = size_of(dtype);
  if (!storage_ || bytes() % element != 0 || offset_ % element != 0) {
    throw UsageError{fmt::format("cannot view {} as {}: its size or start is not a multiple of {}",
                                 describe(*this), name_of(dtype), element)};
  }
  return {storage_, offset_, dtype, {bytes() / element}};
}

void detail::require_dtype(const AnyTensor& tensor, DType wanted) {
  if (!tensor || tensor.dtype() != wanted) {
    throw UsageError{fmt::format("{} does not hold {}", describe(tensor), name_of(wanted))};
  }
}

void detail::require_matching(const char* operation, const AnyTensor& to, const AnyTensor& from) {
  const ledger::Range a = TensorInternals::part(to);
  const ledger::Range b = TensorInternals::part(from);
  const bool shared = &TensorInternals::storage(to) == &TensorInternals::storage(from);
  const bool overlap = shared && a.begin < b.end && b.begin < a.end;
  if (overlap || to.size() != from.size()) {
    throw UsageError{fmt::format("cannot {} {} to {}: {}", operation, describe(from), describe(to),
                                 overlap ? "they overlap" : "their sizes differ")};
  }
}

}  // namespace stepgraph
