#include "step/validate/saved_state.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cuda/check.hpp"

namespace stepgraph::detail {
namespace {

template <class T>
double number_at(const std::byte* element) {
  T value{};
  std::memcpy(static_cast<void*>(&value), element, sizeof value);
  return static_cast<double>(static_cast<Wide<T>>(value));
}

double number_at(DType dtype, const std::byte* element) {
  switch (dtype) {
    case DType::fp32: return number_at<float>(element);
    case DType::bf16: return number_at<Bf16>(element);
    case DType::fp16: return number_at<Fp16>(element);
    case DType::int32: return number_at<std::int32_t>(element);
    case DType::int64: return number_at<std::int64_t>(element);
    case DType::byte: break;
  }
  return number_at<std::uint8_t>(element);
}

}  // namespace

std::optional<Difference> find_difference(DType dtype, std::span<const std::byte> a,
                                          std::span<const std::byte> b, double tolerance) {
  if (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0) return std::nullopt;
  const std::size_t size = size_of(dtype);
  const bool is_floating = dtype == DType::fp32 || dtype == DType::bf16 || dtype == DType::fp16;
  const bool has_slack = is_floating && tolerance > 0;
  double largest = 0;
  for (std::size_t at = 0; has_slack && at + size <= a.size(); at += size) {
    const double value = number_at(dtype, &a[at]);
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  std::optional<Difference> found;
  for (std::size_t at = 0; at + size <= a.size(); at += size) {
    if (std::memcmp(&a[at], &b[at], size) == 0) continue;
    const double in_a = number_at(dtype, &a[at]);
    const double in_b = number_at(dtype, &b[at]);
    if (has_slack && std::abs(in_a - in_b) <= tolerance * largest) continue;
    if (!found) found = {at / size, 0, in_a, in_b};
    ++found->count;
  }
  return found;
}

void SavedState::copy(void* to, const void* from, std::size_t bytes) const {
  device_->waiter().wait_for_stream();  // A pageable copy would wait too, but with no deadline.
  cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, device_->stream()),
              "copy the training state");
  device_->waiter().wait_for_stream();
}

std::vector<std::byte> SavedState::read(const Part& part) const {
  std::vector<std::byte> contents(part.bytes);
  copy(contents.data(), part.address, part.bytes);
  return contents;
}

void SavedState::save(Part part) {
  part.contents = read(part);
  parts_.push_back(std::move(part));
}

// Backward, so that where parts overlap, the one that was saved first wins.
void SavedState::restore() const {
  device_->pool().wait_for_device();  // Work may have escaped to any stream.
  for (auto part = parts_.rbegin(); part != parts_.rend(); ++part) {
    copy(part->address, part->contents.data(), part->bytes);
  }
}

}  // namespace stepgraph::detail
