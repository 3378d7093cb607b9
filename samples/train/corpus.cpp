#include "corpus.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include "text.hpp"

namespace train {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

constexpr int gpt2_vocabulary = 50257;
constexpr std::size_t llmc_header_bytes = 1024;
constexpr std::uint32_t no_id = ~0U;

/// How much of a file is read before training starts. Later ids are checked as they are drawn, and
/// a longer text gets all 256 bytes as its alphabet.
constexpr std::int64_t most_scanned_tokens = std::int64_t{64} << 20U;

constexpr std::size_t most_copied_bytes = std::size_t{256} << 20U;

struct LlmcKind {
  std::uint32_t magic;
  std::uint32_t version;
  std::size_t token_bytes;
  int vocabulary;
};
constexpr LlmcKind llmc_kinds[] = {{20240520, 1, 2, gpt2_vocabulary}, {20240801, 7, 4, 128256}};

template <class Word>
std::uint32_t word_at(std::span<const std::uint8_t> bytes, std::size_t index) {
  Word word = 0;
  std::memcpy(&word, bytes.data() + index * sizeof word, sizeof word);
  return word;
}

const LlmcKind* llmc_kind_of(std::span<const std::uint8_t> bytes) {
  for (const LlmcKind& kind : llmc_kinds) {
    if (bytes.size() >= 4 && word_at<std::uint32_t>(bytes, 0) == kind.magic) return &kind;
  }
  return nullptr;
}

Format detect(const std::string& path, std::span<const std::uint8_t> bytes) {
  if (llmc_kind_of(bytes) != nullptr) return Format::llmc;
  return path.ends_with(".bin") || path.ends_with(".BIN") ? Format::nanogpt : Format::text;
}

}  // namespace

Corpus::Corpus(const std::string& path, Format format, std::optional<int> vocabulary)
    : path_{path}, file_{path}, tokens_{file_.bytes()} {
  if (format == Format::automatic) format = detect(path, tokens_);
  if (format == Format::text) {
    if (vocabulary) refuse("it is text, which has its own vocabulary; --vocab is for token files");
    open_text();
    return;
  }
  format == Format::llmc ? open_llmc() : open_nanogpt();
  vocabulary_ = vocabulary.value_or(vocabulary_);
  std::vector<int> ids(std::size_t{1} << 16U);
  const std::int64_t end = std::min(size(), most_scanned_tokens);
  for (std::int64_t first = 0; first < end; first += std::ssize(ids)) {
    read(first, std::span{ids}.first(std::min(std::ssize(ids), end - first)));
  }
}

void Corpus::refuse(const std::string& cause) const {
  throw std::runtime_error{fmt::format("{}: {}", path_, cause)};
}

// A text that is too long to copy is used as it is, unless that would make it unreadable.
void Corpus::normalize_text() {
  namespace text = stepgraph::text;
  const std::string_view bytes{reinterpret_cast<const char*>(tokens_.data()), tokens_.size()};
  if (bytes.size() > most_copied_bytes) {
    if (text::is_utf16(bytes)) refuse("it is UTF-16, and larger than 256 MiB; save it as UTF-8");
    return;
  }
  try {
    const std::string normalized = text::normalized(bytes);
    normalized_.assign(normalized.begin(), normalized.end());
  } catch (const std::runtime_error& error) {
    refuse(error.what());
  }
  tokens_ = normalized_;
  if (tokens_.empty()) refuse("it is empty");
}

void Corpus::open_text() {
  normalize_text();
  std::array<bool, 256> present{};
  if (size() > most_scanned_tokens) {
    present.fill(true);
  } else {
    for (const std::uint8_t byte : tokens_) present[byte] = true;
  }
  for (std::size_t byte = 0; byte < present.size(); ++byte) {
    byte_ids_[byte] = present[byte] ? static_cast<std::uint32_t>(alphabet_.size()) : no_id;
    if (present[byte]) alphabet_ += static_cast<char>(byte);
  }
  vocabulary_ = static_cast<int>(alphabet_.size());
}

void Corpus::open_llmc() {
  const LlmcKind* kind = llmc_kind_of(tokens_);
  if (kind == nullptr) refuse("it does not start with an llm.c magic number");
  if (tokens_.size() < llmc_header_bytes) refuse("it is truncated inside its llm.c header");
  const std::uint32_t version = word_at<std::uint32_t>(tokens_, 1);
  const std::uint32_t promised = word_at<std::uint32_t>(tokens_, 2);
  if (version != kind->version) {
    refuse(fmt::format("its llm.c version is {}, not {}", version, kind->version));
  }
  tokens_ = tokens_.subspan(llmc_header_bytes);
  token_bytes_ = kind->token_bytes;
  vocabulary_ = kind->vocabulary;
  if (tokens_.size() != promised * token_bytes_) {
    refuse(fmt::format("it is {}: the header promises {} tokens in {} bytes, and {} bytes follow",
                       size() < promised ? "truncated" : "too long", promised,
                       promised * token_bytes_, tokens_.size()));
  }
}

void Corpus::open_nanogpt() {
  token_bytes_ = 2;
  vocabulary_ = gpt2_vocabulary;
  if (tokens_.size() % 2 != 0) {
    refuse("it is truncated: 16-bit tokens cannot take an odd number of bytes");
  }
}

void Corpus::read(std::int64_t first, std::span<int> ids) const {
  auto position = static_cast<std::size_t>(first);
  for (int& result : ids) {
    const std::uint32_t id = token_bytes_ == 1   ? byte_ids_[tokens_[position]]
                             : token_bytes_ == 2 ? word_at<std::uint16_t>(tokens_, position)
                                                 : word_at<std::uint32_t>(tokens_, position);
    if (id >= static_cast<std::uint32_t>(vocabulary_)) {
      if (is_text()) refuse("it changed while it was being read");
      refuse(fmt::format("token {} has id {}, which is past the vocabulary of {}; see --vocab",
                         position, id, vocabulary_));
    }
    result = static_cast<int>(id);
    ++position;
  }
}

std::vector<int> Corpus::encode(const std::string& text) const {
  std::vector<int> ids;
  if (is_text()) {
    for (const unsigned char byte : text) {
      if (byte_ids_[byte] == no_id) {
        refuse(fmt::format("it lacks byte {:#04x}, which is in the prompt", byte));
      }
      ids.push_back(static_cast<int>(byte_ids_[byte]));
    }
    return ids;
  }
  std::istringstream words{text};
  while (!(words >> std::ws).eof()) {
    int id = 0;
    if (!(words >> id) || id < 0 || id >= vocabulary_) {
      refuse(fmt::format("it holds tokens, so a prompt is ids below {}, with spaces between",
                         vocabulary_));
    }
    ids.push_back(id);
  }
  return ids;
}

std::string Corpus::decode(std::span<const int> ids) const {
  if (!is_text()) return fmt::format("{}", fmt::join(ids, " "));
  std::string text;
  for (const int id : ids) text += alphabet_.at(static_cast<std::size_t>(id));
  return text;
}

}  // namespace train
