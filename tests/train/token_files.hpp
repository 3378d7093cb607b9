// The contents of data files, for tests.
#pragma once

#include <numeric>

#include "corpus.hpp"

template <class Word>
std::string packed(const std::vector<Word>& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)};
}

inline std::string llmc_header(std::uint32_t magic, std::uint32_t version, std::uint32_t count) {
  std::vector<std::uint32_t> header{magic, version, count};
  header.resize(256);
  return packed(header);
}

inline std::vector<int> all_of(const train::Corpus& corpus) {
  std::vector<int> ids(corpus.size());
  corpus.read(0, ids);
  return ids;
}

inline std::string text_of(const train::Corpus& corpus, const std::vector<int>& ids) {
  std::string text;
  for (const int id : ids) text += corpus.alphabet().at(id);
  return text;
}

/// `count` ids from `first` up, with no header.
template <class Word = std::uint16_t>
std::string counting_ids(int first, int count) {
  std::vector<Word> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return packed(ids);
}

inline std::string llmc_shard(int first, int count) {
  return llmc_header(20240520, 1, count) + counting_ids(first, count);
}

inline std::string npy_file(const std::string& dictionary, const std::string& ids) {
  return std::string{"\x93NUMPY\1\0", 8} +
         packed(std::vector{static_cast<std::uint16_t>(dictionary.size())}) + dictionary + ids;
}
