#include "corpus.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "data/refuse.hpp"

namespace train {
namespace {

constexpr int no_id = -1;

/// How much of the data is read before training starts. Later ids are checked as they are drawn,
/// and a longer text gets all 256 bytes as its alphabet.
constexpr std::int64_t most_scanned_tokens = std::int64_t{64} << 20U;

/// More text than this is used as it is, since converting it takes a copy.
constexpr std::uintmax_t most_copied_bytes = std::uintmax_t{256} << 20U;

Order default_order(const Split& files) {
  return files.training.size() + files.validation.size() == 1 ? Order::random : Order::epochs;
}

}  // namespace

Corpus::Corpus(const std::string& path, Format format, std::optional<int> vocabulary)
    : Corpus{DataOptions{.data = {path}, .format = format, .vocabulary = vocabulary}} {}

Corpus::Corpus(const DataOptions& options)
    : files_{split_files(options)},
      path_{options.data.front()},
      order_{options.order.value_or(default_order(files_))} {
  open_shards(options.format);
  if (!is_text()) {
    find_vocabulary(options.vocabulary);
    check_first_ids();
  } else if (options.vocabulary) {
    refuse_data(path_, "it is text, which has its own vocabulary; --vocab is for token files");
  } else {
    find_alphabet();
  }
}

void Corpus::open_shards(Format format) {
  std::uintmax_t bytes = 0;
  for (const auto* part : {&files_.training, &files_.validation}) {
    for (const std::string& path : *part) {
      std::error_code left_to_the_shard;
      bytes += std::filesystem::file_size(path, left_to_the_shard);
    }
  }
  for (const auto* part : {&files_.training, &files_.validation}) {
    const std::size_t first_of_part = shards_.size();
    for (const std::string& path : *part) {
      const Encoding& encoding =
          shards_.emplace_back(path, format, bytes <= most_copied_bytes).encoding();
      starts_.push_back(starts_.back() + shards_.back().size());
      // Validation tokens may come from another script, but an odd file in one part is a stray.
      const Shard& model = shards_[encoding.is_text() == is_text() ? first_of_part : 0];
      if (encoding.kind != model.encoding().kind) {
        refuse_data(path, fmt::format("its format is {}, and that of {} is {}; name only shards of "
                                      "one format",
                                      encoding.kind, model.path(), model.encoding().kind));
      }
    }
  }
}

void Corpus::find_alphabet() {
  std::array<bool, 256> present{};
  if (starts_.back() > most_scanned_tokens) {
    present.fill(true);
  } else {
    for (const Shard& shard : shards_) {
      for (const unsigned char byte : shard.contents()) present[byte] = true;
    }
  }
  for (std::size_t byte = 0; byte < present.size(); ++byte) {
    byte_ids_[byte] = present[byte] ? static_cast<int>(alphabet_.size()) : no_id;
    if (present[byte]) alphabet_ += static_cast<char>(byte);
  }
  vocabulary_ = static_cast<int>(alphabet_.size());
}

std::string Corpus::use_alphabet(const std::string& alphabet) {
  if (alphabet == alphabet_) return {};
  std::array<int, 256> ids{};
  ids.fill(no_id);
  for (int id = 0; const unsigned char byte : alphabet) ids[byte] = id++;
  std::string lacking;
  for (const Shard& shard : shards_) {
    for (const unsigned char byte : shard.contents()) {
      if (ids[byte] != no_id) continue;
      lacking += static_cast<char>(byte);
      ids[byte] = 0;
    }
  }
  if (!lacking.empty()) return lacking;
  byte_ids_ = ids;
  alphabet_ = alphabet;
  vocabulary_ = static_cast<int>(alphabet.size());
  return {};
}

void Corpus::find_vocabulary(std::optional<int> given) {
  const Shard* first = nullptr;
  for (const Shard& shard : shards_) {
    if (shard.encoding().vocabulary == 0) continue;
    if (first == nullptr) first = &shard;
    if (shard.encoding().vocabulary != first->encoding().vocabulary) {
      refuse_data(
          shard.path(),
          fmt::format("it is from another tokenizer than {}: its vocabulary is {}, not {}",
                      first->path(), shard.encoding().vocabulary, first->encoding().vocabulary));
    }
  }
  vocabulary_ = given.value_or(first != nullptr ? first->encoding().vocabulary : gpt2_vocabulary);
}

// Each shard has its share, so that one from another tokenizer is found now, not hours later.
void Corpus::check_first_ids() const {
  const std::int64_t share = most_scanned_tokens / std::ssize(shards_);
  std::vector<int> ids(std::size_t{1} << 16U);
  for (const Shard& shard : shards_) {
    const std::int64_t end = std::min(shard.size(), share);
    for (std::int64_t first = 0; first < end; first += std::ssize(ids)) {
      shard.read(first, std::span{ids}.first(std::min(std::ssize(ids), end - first)), vocabulary_);
    }
  }
}

void Corpus::read(std::int64_t first, std::span<int> ids) const {
  while (!ids.empty()) {
    const auto index = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
    const Shard& shard = shards_.at(index);
    const auto piece = ids.first(std::min(std::ssize(ids), starts_[index + 1] - first));
    shard.read(first - starts_[index], piece, is_text() ? 256 : vocabulary_);
    if (is_text()) {
      for (int& id : piece) {
        id = byte_ids_[id];
        if (id == no_id) refuse_data(shard.path(), "it changed while it was being read");
      }
    }
    first += std::ssize(piece);
    ids = ids.subspan(piece.size());
  }
}

}  // namespace train
