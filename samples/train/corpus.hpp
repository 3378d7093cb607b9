// Training data: text by the byte, or the token files of llm.c and nanoGPT.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "mapped_file.hpp"

namespace train {

enum class Format {
  automatic,  ///< llm.c by its header, else nanoGPT if the name ends in .bin, else text.
  text,
  llmc,
  nanogpt
};

/// Every error names the file and the cause.
class Corpus {
 public:
  /// `vocabulary` applies to token files, and defaults to that of the format's usual tokenizer.
  explicit Corpus(const std::string& path, Format format = Format::automatic,
                  std::optional<int> vocabulary = {});

  const std::string& path() const { return path_; }
  std::int64_t size() const { return static_cast<std::int64_t>(tokens_.size() / token_bytes_); }
  int vocabulary() const { return vocabulary_; }
  bool is_text() const { return token_bytes_ == 1; }
  /// For text, the byte that each id stands for.
  const std::string& alphabet() const { return alphabet_; }

  /// Fills `ids` from position `first` on. Throws for an id past the vocabulary.
  void read(std::int64_t first, std::span<int> ids) const;

  /// For text, its bytes; for a token file, ids with spaces between.
  std::vector<int> encode(const std::string& text) const;
  std::string decode(std::span<const int> ids) const;

 private:
  void normalize_text();
  void open_text();
  void open_llmc();
  void open_nanogpt();
  [[noreturn]] void refuse(const std::string& cause) const;

  std::string path_;
  MappedFile file_;
  std::vector<std::uint8_t> normalized_;
  std::span<const std::uint8_t> tokens_;
  std::size_t token_bytes_ = 1;
  int vocabulary_ = 0;
  std::string alphabet_;
  std::array<std::uint32_t, 256> byte_ids_{};
};

}  // namespace train
