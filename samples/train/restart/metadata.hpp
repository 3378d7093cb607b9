// The values in a safetensors file's metadata, which are all strings. Every error names the file.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <type_traits>

#include "restart/safetensors.hpp"

namespace train {

const std::string& field(const Safetensors& file, const std::string& key);
[[noreturn]] void refuse_field(const Safetensors& file, const std::string& key);

template <class Number>
void read_number(const Safetensors& file, const std::string& key, Number& number) {
  const std::string& digits = field(file, key);
  const char* end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.data(), end, number);
  const bool is_negative_count = std::is_integral_v<Number> && digits.starts_with('-');
  if (result.ec != std::errc{} || result.ptr != end || is_negative_count) refuse_field(file, key);
}

std::optional<double> optional_number(const Safetensors& file, const std::string& key);

/// Of the run that wrote the file. Files of earlier releases all have the same one.
std::string read_origin(const Safetensors& file);

std::string to_hexadecimal(const std::string& bytes);
/// Empty if the file has none.
std::string read_alphabet(const Safetensors& file);

}  // namespace train
