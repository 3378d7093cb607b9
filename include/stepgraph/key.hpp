// What tells the graphs of one Step apart. See docs/variants.md.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <type_traits>

namespace stepgraph {

/// Up to four integers that choose a variant of a Step, such as `Key{batch, length}`.
class Key {
 public:
  /// The key with no parts, which `Step::run()` uses by default. It differs from `Key{0}`.
  Key() = default;
  /// Takes integers of any type. More than four fail to compile.
  template <class... Parts, std::enable_if_t<(std::is_integral_v<Parts> && ...), int> = 0>
  explicit Key(Parts... parts)
      : parts_{static_cast<std::int64_t>(parts)...}, size_{sizeof...(Parts)} {}

  /// The number of parts, from 0 to 4.
  int size() const noexcept { return size_; }
  /// One part, counted from 0. Throws UsageError for a part that the key does not have.
  std::int64_t operator[](int index) const;
  /// The key as messages show it, such as `{8, 128}`.
  std::string text() const;

  /// `==` and `!=` compare the number of parts, and each part.
  friend bool operator==(const Key& a, const Key& b) {
    return a.size_ == b.size_ && a.parts_ == b.parts_;
  }
  friend bool operator!=(const Key& a, const Key& b) { return !(a == b); }

 private:
  std::array<std::int64_t, 4> parts_{};
  int size_ = 0;
};

}  // namespace stepgraph
