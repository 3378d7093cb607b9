#include "tokenizer/words.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <stdexcept>

namespace train {

std::vector<std::string_view> split_words(std::string_view text) {
  // Unicode's white space is spelled out, because PCRE2's \s has one character more.
  constexpr std::string_view rule =
      R"((?(DEFINE)(?<space>[\t-\r\x85\p{Z}])))"
      R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\t-\r\x85\p{Z}\p{L}\p{N}]+)|)"
      R"((?&space)+(?=(?&space)|\z)|(?&space))";
  const auto units = [](std::string_view s) { return reinterpret_cast<PCRE2_SPTR>(s.data()); };
  int error = 0;
  PCRE2_SIZE place = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> pattern{
      pcre2_compile(units(rule), rule.size(), PCRE2_UTF, &error, &place, nullptr), pcre2_code_free};
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  if (!pattern || !match) throw std::runtime_error{"this PCRE2 cannot cut Unicode text"};

  std::vector<std::string_view> words;
  for (; !text.empty(); text.remove_prefix(words.back().size())) {
    // Every character begins some word, so only a broken one gives no match.
    if (pcre2_match(pattern.get(), units(text), text.size(), 0, PCRE2_ANCHORED, match.get(),
                    nullptr) < 0) {
      throw std::runtime_error{"the prompt is not UTF-8"};
    }
    words.push_back(text.substr(0, pcre2_get_ovector_pointer(match.get())[1]));
  }
  return words;
}

}  // namespace train
