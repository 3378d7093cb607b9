#include "tokenizer/words.hpp"

#include <fmt/format.h>
#include <utf8.h>

#include <stdexcept>

namespace train {
namespace {

enum class CharacterKind { letter, number, space, sign };

struct CharacterRange {
  char32_t first;
  char32_t last;
};

/// In turn: Latin, Greek, Cyrillic, Hebrew, Arabic, more Latin, kana, Han and Hangul.
constexpr CharacterRange letter_ranges[] = {
    {'A', 'Z'},       {'a', 'z'},       {0xaa, 0xaa},     {0xb5, 0xb5},     {0xba, 0xba},
    {0xc0, 0xd6},     {0xd8, 0xf6},     {0xf8, 0x2c1},    {0x386, 0x386},   {0x388, 0x38a},
    {0x38c, 0x38c},   {0x38e, 0x3a1},   {0x3a3, 0x3f5},   {0x400, 0x481},   {0x48a, 0x52f},
    {0x5d0, 0x5ea},   {0x620, 0x64a},   {0x1e00, 0x1eff}, {0x3005, 0x3006}, {0x3041, 0x3096},
    {0x30a1, 0x30fa}, {0x30fc, 0x30ff}, {0x4e00, 0x9fef}, {0xac00, 0xd7a3}};
constexpr CharacterRange number_ranges[] = {{'0', '9'}, {0xb2, 0xb3}, {0xb9, 0xb9}, {0xbc, 0xbe}};
constexpr CharacterRange space_ranges[] = {{'\t', '\r'},     {' ', ' '},       {0x85, 0x85},
                                           {0xa0, 0xa0},     {0x2000, 0x200a}, {0x2028, 0x2029},
                                           {0x202f, 0x202f}, {0x3000, 0x3000}};
/// Less the three kinds above: accents, punctuation, currencies, symbols and emoji.
constexpr CharacterRange sign_ranges[] = {
    {0, 0xff},        {0x300, 0x36f},   {0x200b, 0x205e}, {0x20a0, 0x20bf}, {0x2122, 0x2122},
    {0x2190, 0x23ff}, {0x2500, 0x2775}, {0x2794, 0x27bf}, {0x3001, 0x3004}, {0x3008, 0x3020},
    {0x30fb, 0x30fb}, {0xfe0f, 0xfe0f}, {0xff01, 0xff0f}, {0xff1a, 0xff20}, {0x1f300, 0x1faff}};

CharacterKind kind_of_character(char32_t character) {
  const auto is_in = [&](const auto& ranges) {
    for (const CharacterRange range : ranges) {
      if (character >= range.first && character <= range.last) return true;
    }
    return false;
  };
  if (is_in(letter_ranges)) return CharacterKind::letter;
  if (is_in(number_ranges)) return CharacterKind::number;
  if (is_in(space_ranges)) return CharacterKind::space;
  if (is_in(sign_ranges)) return CharacterKind::sign;
  throw std::runtime_error{fmt::format(
      "the prompt has U+{:04X}, which this tokenizer cannot be sure to encode as GPT-2 does; "
      "without a tokenizer, --prompt takes any ids",
      std::uint32_t{character})};
}

/// The bytes in the first word of `text`, which is not empty.
std::size_t first_word_size(std::string_view text) {
  for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (text.starts_with(ending)) return ending.size();
  }
  const auto kind_at = [&](auto at) { return kind_of_character(utf8::peek_next(at, text.end())); };
  auto end = text.begin();
  if (text.size() > 1 && text[0] == ' ') ++end;  // A space belongs to the run that follows it.
  const CharacterKind kind = kind_at(end);
  auto last = end;
  while (end != text.end() && kind_at(end) == kind) {
    last = end;
    utf8::next(end, text.end());
  }
  // White space leaves its last character to the next word.
  if (kind == CharacterKind::space && end != text.end() && last != text.begin()) end = last;
  return end - text.begin();
}

}  // namespace

std::vector<std::string_view> split_words(std::string_view text) {
  if (!utf8::is_valid(text.begin(), text.end())) {
    throw std::runtime_error{"the prompt is not UTF-8"};
  }
  std::vector<std::string_view> words;
  for (; !text.empty(); text.remove_prefix(words.back().size())) {
    words.push_back(text.substr(0, first_word_size(text)));
  }
  return words;
}

}  // namespace train
