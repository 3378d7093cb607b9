#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace stepgraph::ledger {

/// Writes a Python pickle of plain data, in the few opcodes of protocol 2 that PyTorch's web viewer
/// reads. Containers take a function that writes their items.
class Pickle {
 public:
  Pickle() : bytes_{"\x80\x02"} {}

  void integer(std::uint64_t value);
  void boolean(bool value) { bytes_ += value ? '\x88' : '\x89'; }
  /// Bytes that are not UTF-8 become escapes.
  void text(std::string_view value);
  void pair(std::uint64_t first, std::uint64_t second);

  template <class Items>
  void list(const Items& items) {
    bytes_ += "](";
    items();
    bytes_ += 'e';
  }

  /// Items are keys and values in turn.
  template <class Items>
  void dict(const Items& items) {
    bytes_ += "}(";
    items();
    bytes_ += 'u';
  }

  /// Numbers the object that was just written, so that `recall` can stand for it.
  std::uint32_t remember();
  void recall(std::uint32_t number);

  std::string finish() { return std::move(bytes_ += '.'); }

 private:
  void little_endian(std::uint64_t value, int bytes);

  std::string bytes_;
  std::uint32_t remembered_ = 0;
};

}  // namespace stepgraph::ledger
