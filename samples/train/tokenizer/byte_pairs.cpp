#include "tokenizer/byte_pairs.hpp"

#include <fmt/format.h>
#include <utf8.h>

#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "mapped_file.hpp"
#include "text.hpp"
#include "tokenizer/words.hpp"

namespace train {
namespace {

constexpr const char* end_of_text_token = "<|endoftext|>";

std::string read_tokenizer_file(const std::string& path) {
  const MappedFile file{path};
  if (file.bytes().size() > std::size_t{64} << 20U) {
    throw std::runtime_error{fmt::format("{}: it is too large for a vocabulary", path)};
  }
  return stepgraph::text::normalized(
      {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()});
}

/// Whether a tokenizer.json cuts text as GPT-2 does.
bool works_as_gpt2(const nlohmann::json& file) {
  const auto normalizer = file.find("normalizer");
  const nlohmann::json& cutter = file.at("pre_tokenizer");
  return (normalizer == file.end() || normalizer->is_null()) && cutter.is_object() &&
         cutter.value("type", "") == "ByteLevel" && !cutter.value("add_prefix_space", false) &&
         cutter.value("use_regex", true) && !file.at("model").value("ignore_merges", false);
}

}  // namespace

// Visible Latin-1 characters stand for themselves, and the other bytes take those from U+0100 on.
const std::string& spelling_of(char byte) {
  static const auto spellings = [] {
    std::array<std::string, 256> all;
    for (std::uint32_t code = 0, spare = 0x100; code < all.size(); ++code) {
      const bool is_visible = (code > ' ' && code < 0x7f) || (code > 0xa0 && code != 0xad);
      utf8::append(is_visible ? code : spare++, std::back_inserter(all[code]));
    }
    return all;
  }();
  return spellings[static_cast<std::uint8_t>(byte)];
}

std::optional<std::string> find_tokenizer_file(const std::string& folder) {
  for (const char* name : {"tokenizer.json", "vocab.json", "encoder.json"}) {
    std::string path = std::filesystem::path{folder} / name;
    if (std::filesystem::exists(path)) return path;
  }
  return {};
}

BytePairs::BytePairs(const std::string& path) : path_{find_tokenizer_file(path).value_or(path)} {
  if (std::filesystem::is_directory(path_)) {
    refuse("it holds no tokenizer.json, vocab.json or encoder.json");
  }
  try {
    read_vocabulary();
  } catch (const nlohmann::json::exception&) {
    refuse("it is not a vocabulary like GPT-2's vocab.json or tokenizer.json");
  }
  spell_out();
}

void BytePairs::refuse(const std::string& cause) const {
  throw std::runtime_error{fmt::format("{}: {}", path_, cause)};
}

void BytePairs::read_vocabulary() {
  using nlohmann::json;
  std::string contents = read_tokenizer_file(path_);
  const json file = json::parse(contents);
  const auto id_in = [&](const json& id) {
    if (!id.is_number_unsigned() || id >= 1 << 20) refuse("it is not a map from tokens to ids");
    return id.get<int>();
  };
  // "model" is also one of GPT-2's tokens.
  const bool is_whole = file.contains("model") && file["model"].is_object();
  if (is_whole && !works_as_gpt2(file)) refuse("it does not cut text as GPT-2's tokenizer does");
  const json& vocabulary = is_whole ? file["model"].at("vocab") : file;
  for (const auto& [token, id] : vocabulary.get_ref<const json::object_t&>()) {
    ids_[token] = id_in(id);
  }
  if (ids_.contains(end_of_text_token)) specials_[end_of_text_token] = ids_[end_of_text_token];
  files_[is_whole ? "tokenizer.json" : "vocab.json"] = std::move(contents);
  if (!is_whole) return read_merges();

  for (int rank = 0; const json& merge : file["model"].at("merges")) {
    ranks_.emplace(merge.is_array()
                       ? merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>()
                       : merge.get<std::string>(),
                   rank++);
  }
  for (const json& added : file.at("added_tokens")) {
    const auto token = added.at("content").get<std::string>();
    ids_[token] = specials_[token] = id_in(added.at("id"));
  }
}

void BytePairs::read_merges() {
  for (const char* name : {"merges.txt", "vocab.bpe"}) {
    const auto path = std::filesystem::path{path_}.replace_filename(name);
    if (!std::filesystem::exists(path)) continue;
    std::istringstream lines{files_["merges.txt"] = read_tokenizer_file(path)};
    int rank = 0;
    for (std::string line; std::getline(lines, line);) ranks_.emplace(line, rank++);
    return;
  }
}

void BytePairs::spell_out() {
  std::map<std::string_view, char> bytes;
  for (int byte = 0; byte < 256; ++byte) {
    bytes[spelling_of(static_cast<char>(byte))] = static_cast<char>(byte);
  }
  if (ids_.empty() || ids_.contains("")) refuse("it is empty, or has an empty token");
  texts_.resize(ids_.size());
  for (const auto& [token, id] : ids_) {
    if (id >= size() || !texts_[id].empty()) refuse("its ids repeat or leave a gap");
    if (specials_.contains(token)) {
      texts_[id] = token;
      continue;
    }
    for (auto at = token.begin(); at != token.end();) {
      const auto start = at;
      utf8::next(at, token.end());
      const auto found = bytes.find({start, at});
      if (found == bytes.end()) refuse(fmt::format("token {} is not spelled as GPT-2's are", id));
      texts_[id] += found->second;
    }
  }
}

std::optional<int> BytePairs::end_of_text() const {
  const auto found = specials_.find(end_of_text_token);
  return found == specials_.end() ? std::nullopt : std::optional{found->second};
}

std::optional<int> BytePairs::rank_of(const std::string& left, const std::string& right) const {
  const bool has_merges = !ranks_.empty();
  const auto& ranks = has_merges ? ranks_ : ids_;
  const auto found = ranks.find(left + (has_merges ? " " : "") + right);
  return found == ranks.end() ? std::nullopt : std::optional{found->second};
}

void BytePairs::encode_word(std::string_view word, std::vector<int>& ids) const {
  std::vector<std::string> parts;
  for (const char byte : word) parts.push_back(spelling_of(byte));
  for (;;) {
    std::optional<std::pair<int, std::size_t>> best;
    for (std::size_t at = 0; at + 1 < parts.size(); ++at) {
      const auto rank = rank_of(parts[at], parts[at + 1]);
      if (rank && (!best || *rank < best->first)) best.emplace(*rank, at);
    }
    if (!best) break;
    parts[best->second] += parts[best->second + 1];
    parts.erase(parts.begin() + static_cast<std::ptrdiff_t>(best->second) + 1);
  }
  for (const std::string& part : parts) {
    const auto found = ids_.find(part);
    if (found == ids_.end()) refuse(fmt::format("it has no token for '{}' in the prompt", word));
    ids.push_back(found->second);
  }
}

std::vector<int> BytePairs::encode(std::string_view text) const {
  std::vector<int> ids;
  while (!text.empty()) {
    // Of the special tokens that start at one place, the longest comes last in the map.
    std::size_t plain = text.size();
    std::optional<int> special;
    for (const auto& [token, id] : specials_) {
      if (const std::size_t at = text.find(token); at <= plain) plain = at, special = id;
    }
    for (const std::string_view word : split_words(text.substr(0, plain))) encode_word(word, ids);
    if (!special) break;
    ids.push_back(*special);
    text.remove_prefix(plain + text_of(*special).size());
  }
  return ids;
}

}  // namespace train
