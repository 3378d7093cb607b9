#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace train {

/// A file's bytes, read-only. They are paged in on demand, so the file may be larger than RAM.
class MappedFile {
 public:
  /// Throws, naming the file and the cause, unless it is a regular file with at least one byte.
  explicit MappedFile(const std::string& path);

  std::span<const std::uint8_t> bytes() const { return {memory_.get(), size_}; }
  std::string_view characters() const {
    return {reinterpret_cast<const char*>(memory_.get()), size_};
  }

 private:
  std::shared_ptr<std::uint8_t> memory_;
  std::size_t size_ = 0;
};

}  // namespace train
