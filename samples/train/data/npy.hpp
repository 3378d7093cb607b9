// The header of NumPy's .npy files.
#pragma once

#include <string_view>

#include "data/encoding.hpp"

namespace train {

inline bool is_npy(std::string_view bytes) { return bytes.starts_with("\x93NUMPY"); }

/// Takes integers in any shape, row after row. Throws std::runtime_error with the cause otherwise.
Encoding npy_encoding(std::string_view bytes);

}  // namespace train
