#include "tokenizer/tokenizer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8.h>

#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace train {

Tokenizer::Tokenizer(const std::string& path, std::string alphabet, int vocabulary)
    : alphabet_{std::move(alphabet)},
      size_{alphabet_.empty() ? vocabulary : static_cast<int>(alphabet_.size())} {
  if (path.empty()) return;
  if (!alphabet_.empty()) {
    throw std::runtime_error{"--tokenizer is for a model of tokens, and this one reads bytes"};
  }
  size_ = pairs_.emplace(path).size();
  if (size_ > vocabulary) {
    throw std::runtime_error{fmt::format("{}: it has {} tokens, and the vocabulary here is {}",
                                         path, size_, vocabulary)};
  }
}

std::optional<int> Tokenizer::end_of_text() const {
  if (pairs_) return pairs_->end_of_text();
  constexpr int gpt2_end = 50256;
  return size_ == gpt2_end + 1 ? std::optional{gpt2_end} : std::nullopt;
}

int Tokenizer::opening_id() const {
  const std::size_t line_end = alphabet_.find('\n');
  return line_end != std::string::npos ? static_cast<int>(line_end) : end_of_text().value_or(0);
}

std::map<std::string, std::string> Tokenizer::files() const {
  if (pairs_) return pairs_->files();
  if (alphabet_.empty()) return {};
  // An alphabet is a byte-pair vocabulary with no merges.
  nlohmann::json vocabulary;
  for (int id = 0; const char byte : alphabet_) vocabulary[spelling_of(byte)] = id++;
  return {{"vocab.json", vocabulary.dump() + '\n'}, {"merges.txt", "#version: 0.2\n"}};
}

std::vector<int> Tokenizer::encode(const std::string& prompt) const {
  if (pairs_) return pairs_->encode(prompt);
  std::vector<int> ids;
  if (!alphabet_.empty()) {
    for (const char byte : prompt) {
      const std::size_t id = alphabet_.find(byte);
      if (id == std::string::npos) {
        throw std::runtime_error{
            fmt::format("the model's alphabet lacks byte {:#04x}, which is in the prompt",
                        static_cast<std::uint8_t>(byte))};
      }
      ids.push_back(static_cast<int>(id));
    }
    return ids;
  }
  for (std::istringstream words{prompt}; !(words >> std::ws).eof();) {
    int& id = ids.emplace_back();
    if (!(words >> id) || id < 0 || id >= size_) {
      throw std::runtime_error{
          fmt::format("without --tokenizer, a prompt is ids below {}, with spaces between", size_)};
    }
  }
  return ids;
}

std::string Tokenizer::decode(std::span<const int> ids) const {
  if (!pairs_ && alphabet_.empty()) return fmt::format("{}", fmt::join(ids, " "));
  std::string bytes;
  if (!pairs_) {
    for (const int id : ids) bytes += alphabet_.at(id);
    return bytes;
  }
  for (const int id : ids) bytes += pairs_->text_of(id);
  // A token may be part of a character, and a sample may stop inside one.
  std::string text;
  utf8::replace_invalid(bytes.begin(), bytes.end(), std::back_inserter(text));
  return text;
}

}  // namespace train
