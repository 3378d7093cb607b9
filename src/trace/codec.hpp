// Events to bytes and back. docs/trace-format.md specifies the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "trace/event.hpp"

namespace stepgraph::trace {

/// A trace is damaged, too large, too new, or cannot be read or written.
class TraceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Encoder {
 public:
  /// Appends the event's record to `out`, after those of its frames, stack and kernel if new.
  void encode(const Event& event, std::string& out);
  /// Appends the record that closes a file.
  static void encode_end(std::uint64_t checksum, std::string& out);

 private:
  // The keys keep each object alive, so that its address cannot come to mean another.
  template <class T>
  using Ids = std::unordered_map<std::shared_ptr<const T>, std::uint64_t>;

  template <class T>
  std::uint64_t id_of(const std::shared_ptr<const T>& object, Ids<T>& ids, std::string& out);
  void define(const StackFrame& frame, std::string& out);
  void define(const Stack& stack, std::string& out);
  void define(const Kernel& kernel, std::string& out);

  Ids<StackFrame> frames_;
  Ids<Stack> stacks_;
  Ids<Kernel> kernels_;
  std::string body_;
};

/// Takes bytes in pieces of any size. Whatever they are, it throws nothing but TraceError.
class Decoder {
 public:
  /// Only files have a checksum, so a reader of a live stream need not compute one.
  explicit Decoder(bool checksummed) : checksummed_{checksummed} {}

  void feed(std::string_view bytes);
  /// The next event, or nothing until more bytes are fed.
  std::optional<Event> next();
  /// Whether the closing record has been read.
  bool ended() const { return ended_; }

 private:
  void define(std::uint64_t type, std::string_view body);

  bool checksummed_;
  std::string pending_;
  std::size_t position_ = 0;
  std::uint64_t checksum_ = 0;
  std::uint64_t definition_bytes_ = 0;
  bool ended_ = false;
  std::vector<FramePtr> frames_;
  std::vector<StackPtr> stacks_;
  std::vector<KernelPtr> kernels_;
};

/// Extends a file's checksum, which starts at 0, over `bytes`.
std::uint64_t extend_checksum(std::uint64_t checksum, std::string_view bytes);

}  // namespace stepgraph::trace
