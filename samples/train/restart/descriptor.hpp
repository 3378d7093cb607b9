#pragma once

#include <string>

#include "restart/bytes.hpp"

namespace train {

/// An open file or folder. Every error names it and the cause.
class Descriptor {
 public:
  /// `flags` are those of open(2).
  Descriptor(std::string path, int flags);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  bool is_regular() const;
  /// False once the file was removed, or another took its name.
  bool has_its_name() const;
  /// False if another holds the lock. It ends with the descriptor, however the process ends.
  bool try_lock();

  void write(Bytes bytes);
  void truncate(std::size_t size);
  /// Waits for the disk, where the file's kind allows that.
  void sync();

 private:
  [[noreturn]] void fail(const char* action) const;

  std::string path_;
  int number_;
};

}  // namespace train
