#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "data/encoding.hpp"
#include "mapped_file.hpp"

namespace train {

/// One data file. Every error names it and the cause.
class Shard {
 public:
  /// With `converts_text`, a text is read as UTF-8 with LF, for which it may be copied.
  Shard(const std::string& path, Format format, bool converts_text);

  const std::string& path() const { return path_; }
  const Encoding& encoding() const { return encoding_; }
  std::int64_t size() const { return std::ssize(contents()) / std::int64_t(encoding_.token_bytes); }
  /// All that follows the header.
  std::string_view contents() const {
    return converted_.empty() ? file_.characters().substr(encoding_.header_bytes) : converted_;
  }

  /// Fills `ids` from position `first` on; for text, with bytes. Throws for an id that is negative
  /// or past the vocabulary.
  void read(std::int64_t first, std::span<int> ids, int vocabulary) const;

 private:
  void convert_text();
  template <class Word>
  void read_words(std::int64_t first, std::span<int> ids, int vocabulary) const;

  std::string path_;
  MappedFile file_;
  Encoding encoding_;
  std::string converted_;  ///< Empty if the file is used as it is.
};

}  // namespace train
