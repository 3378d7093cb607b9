#include "data/encoding.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "data/file_list.hpp"
#include "data/npy.hpp"
#include "data/signatures.hpp"

namespace train {
namespace {

constexpr std::size_t llmc_header_bytes = 1024;

struct LlmcKind {
  std::uint32_t magic;
  std::uint32_t version;
  std::size_t token_bytes;
  int vocabulary;
};
constexpr LlmcKind llmc_kinds[] = {{20240520, 1, 2, gpt2_vocabulary}, {20240801, 7, 4, 128256}};

template <class Word>
Word word_at(std::string_view bytes, std::size_t index) {
  Word word = 0;
  std::memcpy(&word, bytes.data() + index * sizeof word, sizeof word);
  return word;
}

const LlmcKind* llmc_kind_of(std::string_view bytes) {
  for (const LlmcKind& kind : llmc_kinds) {
    if (bytes.size() >= 4 && word_at<std::uint32_t>(bytes, 0) == kind.magic) return &kind;
  }
  return nullptr;
}

Encoding llmc_encoding(std::string_view bytes) {
  const LlmcKind* kind = llmc_kind_of(bytes);
  if (kind == nullptr) throw std::runtime_error{"it does not start with an llm.c magic number"};
  if (bytes.size() < llmc_header_bytes) {
    throw std::runtime_error{"it is truncated inside its llm.c header"};
  }
  if (const auto version = word_at<std::uint32_t>(bytes, 1); version != kind->version) {
    throw std::runtime_error{
        fmt::format("its llm.c version is {}, not {}", version, kind->version)};
  }
  const Encoding encoding{.kind = "llm.c",
                          .header_bytes = llmc_header_bytes,
                          .token_bytes = kind->token_bytes,
                          .vocabulary = kind->vocabulary};
  encoding.require_tokens(word_at<std::uint32_t>(bytes, 2), bytes.size());
  return encoding;
}

Encoding headerless_encoding(std::string_view bytes, std::size_t token_bytes) {
  if (bytes.size() % token_bytes != 0) {
    throw std::runtime_error{fmt::format("it is truncated: {}-bit tokens cannot take {} bytes",
                                         8 * token_bytes, bytes.size())};
  }
  return {.kind = "headerless", .token_bytes = token_bytes};
}

/// Whether every second `Half` at the file's start is the all but empty top of a wider id. No
/// vocabulary is over 2^20, so the top of a 32-bit id is below 16.
template <class Half>
bool holds_wider_ids(std::string_view bytes) {
  const std::size_t pairs = std::min<std::size_t>(bytes.size() / (2 * sizeof(Half)), 4096);
  Half bottom = 0;
  Half top = 0;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    bottom = std::max(bottom, word_at<Half>(bytes, 2 * pair));
    top = std::max(top, word_at<Half>(bytes, 2 * pair + 1));
  }
  return pairs >= 16 && (top == 0 ? bottom > 0 : sizeof(Half) == 2 && top < 16 && bottom > 255);
}

/// Nothing but the ids tells their width, so a doubt is left to the user.
void require_16_bits(std::string_view bytes) {
  if (!holds_wider_ids<std::uint16_t>(bytes)) return;
  throw std::runtime_error{fmt::format(
      "it has no header, and its ids look {0} bits wide; give --data-format uint{0}, or "
      "--data-format nanogpt if they are 16",
      holds_wider_ids<std::uint32_t>(bytes) ? 64 : 32)};
}

}  // namespace

void Encoding::require_tokens(std::size_t promised, std::size_t file_bytes) const {
  const std::size_t found = file_bytes - header_bytes;
  if (found == promised * token_bytes) return;
  throw std::runtime_error{
      fmt::format("it is {}: the header promises {} tokens in {} bytes, and {} bytes follow",
                  found < promised * token_bytes ? "truncated" : "too long", promised,
                  promised * token_bytes, found)};
}

Encoding encoding_of(const std::string& path, std::string_view bytes, Format format) {
  if (format == Format::text) return {};
  if (is_npy(bytes)) return npy_encoding(bytes);
  const bool is_automatic = format == Format::automatic;
  // With --data-format, a .bin file is taken at its word: its first ids may spell a signature.
  const bool is_bin = extension_of(path) == ".bin";
  if (is_automatic || !is_bin) require_no_signature(bytes, is_bin || !is_automatic);

  if (format == Format::llmc || (is_automatic && llmc_kind_of(bytes))) return llmc_encoding(bytes);
  if (format == Format::uint32) return headerless_encoding(bytes, 4);
  if (format == Format::uint64) return headerless_encoding(bytes, 8);
  if (format == Format::nanogpt) return headerless_encoding(bytes, 2);
  if (extension_of(path) == ".npy") {
    throw std::runtime_error{
        "it lacks NumPy's header; if it holds bare ids, as np.memmap and tofile write them, give "
        "--data-format uint16, uint32 or uint64"};
  }
  if (!is_bin) return {};
  require_16_bits(bytes);
  return headerless_encoding(bytes, 2);
}

}  // namespace train
