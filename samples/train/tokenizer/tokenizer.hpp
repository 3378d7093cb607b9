#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokenizer/byte_pairs.hpp"

namespace train {

/// Turns prompts into ids, and samples into text: by the alphabet of a model of text, else by a
/// vocabulary file like GPT-2's, else as ids with spaces between.
class Tokenizer {
 public:
  /// `path` and `alphabet` may be empty, and one of them must be. All ids are below `vocabulary`.
  Tokenizer(const std::string& path, std::string alphabet, int vocabulary);

  /// The ids that it can decode are those below this.
  int size() const { return size_; }
  const std::string& alphabet() const { return alphabet_; }
  /// The id that GPT-2 has between documents, if this vocabulary has it.
  std::optional<int> end_of_text() const;
  /// What a sample with no prompt and no data follows: the end of a document, or of a line.
  int opening_id() const;
  /// The names and contents of the files from which transformers makes the same tokenizer.
  std::map<std::string, std::string> files() const;

  std::vector<int> encode(const std::string& prompt) const;
  std::string decode(std::span<const int> ids) const;

 private:
  std::string alphabet_;
  std::optional<BytePairs> pairs_;
  int size_;
};

}  // namespace train
