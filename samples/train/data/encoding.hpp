// How a data file stores its tokens.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "data/data_options.hpp"

namespace train {

inline constexpr int gpt2_vocabulary = 50257;

struct Encoding {
  std::string_view kind = "text";  ///< As messages name it.
  std::size_t header_bytes = 0;
  std::size_t token_bytes = 1;
  bool is_signed = false;
  bool is_big_endian = false;
  int vocabulary = 0;  ///< 0 unless the header implies one.

  bool is_text() const { return kind == "text"; }
  /// Throws unless a file of this size holds as many tokens as its header has `promised`.
  void require_tokens(std::size_t promised, std::size_t file_bytes) const;
};

/// Throws std::runtime_error with the cause, if the file is damaged or is not training data.
Encoding encoding_of(const std::string& path, std::string_view bytes, Format format);

}  // namespace train
