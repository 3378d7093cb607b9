#include "restart/metadata.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace train {

const std::string& field(const Safetensors& file, const std::string& key) {
  const auto found = file.metadata().find(key);
  if (found == file.metadata().end()) file.refuse(fmt::format("its metadata has no '{}'", key));
  return found->second;
}

void refuse_field(const Safetensors& file, const std::string& key) {
  file.refuse(fmt::format("its '{}' cannot be '{:.40}'", key, field(file, key)));
}

std::optional<double> optional_number(const Safetensors& file, const std::string& key) {
  std::optional<double> number;
  if (file.metadata().contains(key)) read_number(file, key, number.emplace());
  return number;
}

std::string read_origin(const Safetensors& file) {
  return file.metadata().contains("origin") ? field(file, "origin") : "unknown";
}

std::string to_hexadecimal(const std::string& bytes) {
  return fmt::format("{:02x}", fmt::join(bytes_of(bytes), ""));
}

std::string read_alphabet(const Safetensors& file) {
  if (!file.metadata().contains("alphabet")) return {};
  const std::string& digits = field(file, "alphabet");
  std::string alphabet;
  for (std::size_t at = 0; at + 2 <= digits.size(); at += 2) {
    std::uint8_t byte = 0;
    std::from_chars(&digits[at], &digits[at + 2], byte, 16);
    if (alphabet.find(static_cast<char>(byte)) == std::string::npos) {
      alphabet += static_cast<char>(byte);
    }
  }
  // This also catches a repeated byte, an odd digit, and anything that is not a digit.
  if (to_hexadecimal(alphabet) != digits) refuse_field(file, "alphabet");
  return alphabet;
}

}  // namespace train
