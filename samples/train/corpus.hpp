// Training data: text by the byte, or token files, as docs/data.md describes them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/data_options.hpp"
#include "data/shard.hpp"
#include "data/split.hpp"

namespace train {

/// One row of tokens: those of the training files, and then those of any validation files. Every
/// error names the file and the cause.
class Corpus {
 public:
  explicit Corpus(const DataOptions& options);
  /// `vocabulary` applies to token files, and defaults to that of the format's usual tokenizer.
  explicit Corpus(const std::string& path, Format format = Format::automatic,
                  std::optional<int> vocabulary = {});

  /// The first name that was given for the data.
  const std::string& path() const { return path_; }
  /// The tokens of the training files. Those of validation files lie past them.
  std::int64_t size() const { return starts_[files_.training.size()]; }
  int vocabulary() const { return vocabulary_; }
  bool is_text() const { return shards_.front().encoding().is_text(); }
  /// For text, the byte that each id stands for.
  const std::string& alphabet() const { return alphabet_; }
  /// Reads text by another alphabet from now on. Returns the text's bytes that it lacks, and
  /// changes nothing if there are any.
  std::string use_alphabet(const std::string& alphabet);

  /// Positions below this train: all of `size`, or 90% of it if there is no validation file.
  std::int64_t training_size() const {
    return files_.validation.empty() ? size() - size() / 10 : size();
  }
  /// This many positions follow those, and validate.
  std::int64_t validation_size() const { return starts_.back() - training_size(); }
  Order order() const { return order_; }
  const Split& files() const { return files_; }
  /// One for each training file, and then one for each validation file.
  std::span<const Shard> shards() const { return shards_; }

  /// Fills `ids` from position `first` on, across shards. Throws for an id past the vocabulary.
  void read(std::int64_t first, std::span<int> ids) const;

 private:
  void open_shards(Format format);
  void find_alphabet();
  void find_vocabulary(std::optional<int> given);
  void check_first_ids() const;

  Split files_;
  std::string path_;
  Order order_;
  std::vector<Shard> shards_;
  std::vector<std::int64_t> starts_{0};  ///< Of each shard, and then the end of the last.
  int vocabulary_ = 0;
  std::string alphabet_;
  std::array<int, 256> byte_ids_{};
};

}  // namespace train
