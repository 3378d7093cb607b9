#include "data/npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace train {
namespace {

[[noreturn]] void refuse_npy_entry(std::string_view key) {
  throw std::runtime_error{fmt::format("its NumPy header has no readable '{}'", key)};
}

/// The header is a Python dictionary. This is all of it from the value of `key` on.
std::string_view npy_entry(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(fmt::format("'{}'", key)));
  if (colon == std::string_view::npos) refuse_npy_entry(key);
  return header.substr(std::min(header.find_first_not_of(' ', colon + 1), header.size()));
}

/// From a value such as '<u2'.
void read_npy_type(std::string_view value, Encoding& encoding) {
  if (value.starts_with('[')) throw std::runtime_error{"it holds records, not integer ids"};
  const auto is_among = [&](std::size_t at, std::string_view choices) {
    return at < value.size() && choices.find(value[at]) != std::string_view::npos;
  };
  if (!is_among(0, "'") || !is_among(1, "<>|=")) refuse_npy_entry("descr");
  if (is_among(2, "O")) {
    throw std::runtime_error{
        "it holds Python objects, not integer ids; join rows of unequal length with "
        "np.concatenate"};
  }
  if (!is_among(2, "iu") || !is_among(3, "1248") || !is_among(4, "'")) {
    const char* what = is_among(2, "f") ? "floats" : is_among(2, "US") ? "strings" : "another type";
    throw std::runtime_error{
        fmt::format("it holds {}, not integer ids; save the ids with astype(np.uint32)", what)};
  }
  encoding.is_big_endian = value[1] == '>';
  encoding.is_signed = value[2] == 'i';
  encoding.token_bytes = static_cast<std::size_t>(value[3] - '0');
}

/// From a value such as (3, 4).
std::vector<std::size_t> npy_extents(std::string_view value) {
  if (!value.starts_with('(')) refuse_npy_entry("shape");
  std::vector<std::size_t> extents;
  for (value.remove_prefix(1); !value.starts_with(')');) {
    const char* last = value.data() + value.size();
    const auto [end, error] =
        std::from_chars(std::to_address(value.begin()), last, extents.emplace_back());
    if (error != std::errc{}) refuse_npy_entry("shape");
    value = {end, last};
    value.remove_prefix(std::min(value.find_first_not_of(", "), value.size()));
  }
  return extents;
}

}  // namespace

Encoding npy_encoding(std::string_view bytes) {
  constexpr const char* truncated = "it is truncated inside its NumPy header";
  if (bytes.size() < 12) throw std::runtime_error{truncated};
  const int version = static_cast<unsigned char>(bytes[6]);
  if (version < 1 || version > 3) {
    throw std::runtime_error{fmt::format("its NumPy format version is {}, not 1, 2 or 3", version)};
  }
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &bytes[8], length_bytes);
  Encoding encoding{.kind = "NumPy", .header_bytes = 8 + length_bytes + length};
  if (bytes.size() < encoding.header_bytes) throw std::runtime_error{truncated};

  const std::string_view header = bytes.substr(8 + length_bytes, length);
  read_npy_type(npy_entry(header, "descr"), encoding);
  const std::vector<std::size_t> extents = npy_extents(npy_entry(header, "shape"));
  std::size_t tokens = 1;
  for (const std::size_t extent : extents) {
    if (extent > 0 && tokens > SIZE_MAX / 8 / extent) refuse_npy_entry("shape");
    tokens *= extent;
  }
  if (!npy_entry(header, "fortran_order").starts_with("False") &&
      std::ranges::count_if(extents, [](std::size_t extent) { return extent > 1; }) > 1) {
    throw std::runtime_error{"it is stored column by column; save it with np.ascontiguousarray"};
  }
  encoding.require_tokens(tokens, bytes.size());
  return encoding;
}

}  // namespace train
