#include "data/shard.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "data/refuse.hpp"
#include "data/signatures.hpp"
#include "text.hpp"

namespace train {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

Shard::Shard(const std::string& path, Format format, bool converts_text)
    : path_{path}, file_{path} {
  try {
    encoding_ = encoding_of(path, file_.characters(), format);
    if (encoding_.is_text()) {
      if (converts_text) {
        convert_text();
      } else if (stepgraph::text::is_utf16(contents())) {
        throw std::runtime_error{"it is UTF-16, and the data is over 256 MiB; save it as UTF-8"};
      }
      if (format == Format::automatic) {
        require_plain_text(contents(), std::filesystem::path{path}.parent_path());
      }
    }
  } catch (const std::runtime_error& error) {
    refuse_data(path, error.what());
  }
  if (size() == 0) refuse_data(path, "it holds no tokens");
}

void Shard::convert_text() {
  std::string text = stepgraph::text::normalized(contents());
  if (text.empty()) throw std::runtime_error{"it is empty"};
  if (text != contents()) converted_ = std::move(text);
}

template <class Word>
void Shard::read_words(std::int64_t first, std::span<int> ids, int vocabulary) const {
  using Signed = std::make_signed_t<Word>;
  const char* start = contents().data();
  const bool is_signed = encoding_.is_signed;
  const bool is_big_endian = encoding_.is_big_endian;
  for (std::int64_t position = first; int& result : ids) {
    std::array<char, sizeof(Word)> bytes{};
    std::memcpy(bytes.data(), start + position * sizeof(Word), sizeof(Word));
    if (is_big_endian) std::ranges::reverse(bytes);
    const auto id = std::bit_cast<Word>(bytes);
    if (is_signed && static_cast<Signed>(id) < 0) {
      refuse_data(path_, fmt::format("token {} has id {}, which is negative", position,
                                     static_cast<Signed>(id)));
    }
    if (id >= static_cast<std::uint64_t>(vocabulary)) {
      refuse_data(path_,
                  fmt::format("token {} has id {}, which is past the vocabulary of {}; see --vocab",
                              position, id, vocabulary));
    }
    result = static_cast<int>(id);
    ++position;
  }
}

void Shard::read(std::int64_t first, std::span<int> ids, int vocabulary) const {
  switch (encoding_.token_bytes) {
    case 1: return read_words<std::uint8_t>(first, ids, vocabulary);
    case 2: return read_words<std::uint16_t>(first, ids, vocabulary);
    case 4: return read_words<std::uint32_t>(first, ids, vocabulary);
    default: return read_words<std::uint64_t>(first, ids, vocabulary);
  }
}

}  // namespace train
