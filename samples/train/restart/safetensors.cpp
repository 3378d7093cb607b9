#include "restart/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>

namespace train {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr const char* metadata_key = "__metadata__";
constexpr std::size_t length_bytes = 8;

/// Counted before parsing, so that no deep tree is ever built.
int nesting_of(Bytes text) {
  int depth = 0;
  int deepest = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::uint8_t c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string && c == '\\') ++i;
    if (!in_string && (c == '{' || c == '[')) deepest = std::max(deepest, ++depth);
    if (!in_string && (c == '}' || c == ']')) --depth;
  }
  return deepest;
}

bool holds_counts(const json& entry, const char* key) {
  const auto list = entry.find(key);
  return list != entry.end() && list->is_array() &&
         std::all_of(list->begin(), list->end(), [](const json& number) {
           return number.is_number_unsigned() && number.get<std::uint64_t>() <= INT64_MAX;
         });
}

bool is_tensor_entry(const json& entry) {
  return entry.contains("dtype") && entry["dtype"].is_string() && holds_counts(entry, "shape") &&
         holds_counts(entry, "data_offsets") && entry["data_offsets"].size() == 2;
}

/// Nothing for an unknown type, or a size that overflows.
std::optional<std::uint64_t> bytes_needed(const StoredTensor& tensor) {
  static const std::map<std::string, std::uint64_t> element_bytes{
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"U16", 2}, {"I16", 2}, {"F16", 2}, {"BF16", 2},
      {"U32", 4},  {"I32", 4}, {"F32", 4}, {"U64", 8}, {"I64", 8}, {"F64", 8}};
  const auto element = element_bytes.find(tensor.dtype);
  if (element == element_bytes.end()) return {};
  std::uint64_t bytes = element->second;
  for (const std::int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return {};
  }
  return bytes;
}

}  // namespace

std::string safetensors_header(const Metadata& metadata, const std::vector<StoredTensor>& tensors) {
  json header{{metadata_key, metadata}};
  std::size_t offset = 0;
  for (const StoredTensor& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Readers that map the data want it aligned.
  const std::uint64_t length = text.size();
  return std::string{reinterpret_cast<const char*>(&length), length_bytes} + text;
}

Safetensors::Safetensors(const std::string& path) : path_{path}, file_{path} {
  if (bytes().size() <= length_bytes) refuse("it is truncated before its header");
  const Bytes rest = bytes().subspan(length_bytes);
  if (rest[0] != '{') refuse("it is damaged, or not a safetensors file");
  std::uint64_t length = 0;
  std::memcpy(&length, bytes().data(), length_bytes);
  if (length > most_header_bytes) {
    refuse(fmt::format("its header claims {} bytes; the limit is {}", length, most_header_bytes));
  }
  if (length > rest.size()) refuse("it is truncated inside its header");
  read_header(rest.first(length), rest.subspan(length));
}

void Safetensors::read_header(Bytes header, Bytes data) {
  if (nesting_of(header) > most_nesting) {
    refuse(fmt::format("its header nests deeper than the limit of {}", most_nesting));
  }
  const json entries = json::parse(header.begin(), header.end(), nullptr, false);
  if (!entries.is_object()) refuse("it is damaged: its header is not a JSON object");

  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
  for (const auto& [name, entry] : entries.items()) {
    if (name == metadata_key) {
      if (entry.is_null()) continue;
      const auto is_string = [](const json& value) { return value.is_string(); };
      if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), is_string)) {
        refuse("it is damaged: its metadata is not a map of strings");
      }
      metadata_ = entry.get<Metadata>();
      continue;
    }
    if (!is_tensor_entry(entry)) refuse(fmt::format("it is damaged: '{}' is no tensor", name));
    StoredTensor tensor{name, entry["dtype"], entry["shape"].get<std::vector<std::int64_t>>(), {}};
    const std::uint64_t begin = entry["data_offsets"][0];
    const std::uint64_t end = entry["data_offsets"][1];
    if (begin > end || bytes_needed(tensor) != end - begin) {
      refuse(fmt::format("the offsets of '{}' do not fit its shape and its type, {}", name,
                         tensor.dtype));
    }
    if (end > data.size()) {
      refuse(fmt::format("it is truncated: it lacks at least {} bytes", end - data.size()));
    }
    tensor.bytes = data.subspan(begin, end - begin);
    tensors_.emplace(name, std::move(tensor));
    ranges.emplace_back(begin, end);
  }

  std::ranges::sort(ranges);
  std::uint64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) refuse("it is damaged: its tensors overlap or leave a gap");
    covered = end;
  }
  if (covered != data.size()) refuse("it is damaged: bytes follow its last tensor");
}

const StoredTensor& Safetensors::tensor(const std::string& name,
                                        const std::vector<std::int64_t>& shape) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) refuse(fmt::format("it has no tensor '{}'", name));
  if (found->second.shape != shape) {
    refuse(fmt::format("'{}' is [{}], and this model needs [{}]", name,
                       fmt::join(found->second.shape, ", "), fmt::join(shape, ", ")));
  }
  return found->second;
}

StoredTensor Safetensors::first_rows(const std::string& name,
                                     const std::vector<std::int64_t>& shape) const {
  std::vector<std::int64_t> whole = shape;
  if (const auto found = tensors_.find(name); found != tensors_.end()) {
    const std::vector<std::int64_t>& stored = found->second.shape;
    if (stored.size() == 2 && stored[0] > shape[0] && stored[1] == shape[1]) whole = stored;
  }
  StoredTensor part = tensor(name, whole);
  part.shape = shape;
  part.bytes = part.bytes.first(part.bytes.size() / whole[0] * shape[0]);
  return part;
}

void Safetensors::refuse(const std::string& cause) const {
  throw std::runtime_error{fmt::format("{}: {}", path_, cause)};
}

}  // namespace train
