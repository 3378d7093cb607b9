// GPT-2's byte-pair encoding, from the files that OpenAI and Hugging Face publish.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace train {

/// Those files spell each byte as one visible character. This gives it, in UTF-8.
const std::string& spelling_of(char byte);

/// All that `BytePairs` may read in a folder.
inline constexpr const char* tokenizer_file_names[] = {"tokenizer.json", "vocab.json",
                                                       "encoder.json", "merges.txt", "vocab.bpe"};

/// The vocabulary file in `folder`, or nothing.
std::optional<std::string> find_tokenizer_file(const std::string& folder);

/// Every error names the file and the cause.
class BytePairs {
 public:
  /// `path` is a tokenizer.json, or a vocab.json or encoder.json, or a folder with one of them.
  /// Those two come with merges.txt or vocab.bpe. Without it, pairs merge in the order of the
  /// results' ids, which is GPT-2's order.
  explicit BytePairs(const std::string& path);

  int size() const { return static_cast<int>(texts_.size()); }
  std::optional<int> end_of_text() const;
  /// What was read, under the names that transformers looks for.
  const std::map<std::string, std::string>& files() const { return files_; }

  std::vector<int> encode(std::string_view text) const;
  /// Its bytes, which need not be whole characters.
  const std::string& text_of(int id) const { return texts_.at(id); }

 private:
  void read_vocabulary();
  void read_merges();
  void spell_out();
  std::optional<int> rank_of(const std::string& left, const std::string& right) const;
  void encode_word(std::string_view word, std::vector<int>& ids) const;
  [[noreturn]] void refuse(const std::string& cause) const;

  std::string path_;
  std::map<std::string, std::string> files_;
  std::unordered_map<std::string, int> ids_;    ///< By spelling.
  std::unordered_map<std::string, int> ranks_;  ///< By two spellings with a space between.
  std::map<std::string, int> specials_;         ///< Found in a text before it is cut into words.
  std::vector<std::string> texts_;
};

}  // namespace train
