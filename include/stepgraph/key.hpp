#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <type_traits>

namespace stepgraph {

/// Up to four integers that choose a variant of a Step, such as `Key{batch, length}`.
class Key {
 public:
  Key() = default;
  template <class... Parts, std::enable_if_t<(std::is_integral_v<Parts> && ...), int> = 0>
  explicit Key(Parts... parts)
      : parts_{static_cast<std::int64_t>(parts)...}, size_{sizeof...(Parts)} {}

  int size() const noexcept { return size_; }
  /// Throws UsageError for a part that the key does not have.
  std::int64_t operator[](int index) const;
  /// Such as `{8, 128}`.
  std::string text() const;

  friend bool operator==(const Key& a, const Key& b) {
    return a.size_ == b.size_ && a.parts_ == b.parts_;
  }
  friend bool operator!=(const Key& a, const Key& b) { return !(a == b); }

 private:
  std::array<std::int64_t, 4> parts_{};
  int size_ = 0;
};

}  // namespace stepgraph
