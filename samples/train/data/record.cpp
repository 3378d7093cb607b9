#include "data/record.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "restart/bytes.hpp"

namespace train {
namespace {

/// Of each shard's length and first ids. The checksum of the data as a whole samples too few places
/// to notice that two of a thousand shards were swapped. Names do not count, so data may be moved.
std::string describe_shards(const Corpus& corpus, std::span<const Shard> shards) {
  std::uint32_t crc = 0;
  std::vector<int> ids;
  for (const Shard& shard : shards) {
    ids.resize(std::min<std::int64_t>(shard.size(), 1024));
    shard.read(0, ids, corpus.is_text() ? 256 : corpus.vocabulary());
    crc = crc32(bytes_of(ids), crc32(bytes_of(std::array{shard.size()}), crc));
  }
  return fmt::format("{} file{} with CRC-32 {:08x}", shards.size(), shards.size() == 1 ? "" : "s",
                     crc);
}

std::string recorded(const DataRecord& record, const char* key, const std::string& otherwise) {
  return record.contains(key) ? record.at(key) : otherwise;
}

}  // namespace

DataRecord record_data(const Corpus& corpus) {
  const auto training = corpus.shards().first(corpus.files().training.size());
  const auto validation = corpus.shards().subspan(training.size());
  DataRecord record;
  if (training.size() > 1) record["data_shards"] = describe_shards(corpus, training);
  if (!validation.empty()) record["val_data"] = describe_shards(corpus, validation);
  if (corpus.order() != Order::random) record["data_order"] = name_of(corpus.order());
  return record;
}

DataChanges compare_data(const DataRecord& stored, const DataRecord& now,
                         const std::string& sequences_per_step) {
  const auto compare = [&](const char* key, const char* otherwise, const char* consequence,
                           std::vector<std::string>& messages) {
    const std::string before = recorded(stored, key, otherwise);
    const std::string after = recorded(now, key, otherwise);
    if (before == after) return false;
    messages.push_back(
        fmt::format("{} was {:.40} and is now {}{}", key, before, after, consequence));
    return true;
  };
  DataChanges changes;
  compare("data_shards", "1 file", "", changes.refusals);
  const bool moves_split = stored.contains("val_data") != now.contains("val_data");
  changes.validates_anew = compare("val_data", "the last tenth",
                                   !moves_split ? "; the best validation loss starts anew"
                                   : now.contains("val_data")
                                       ? "; that tenth now trains, so steps draw other sequences"
                                       : ", which has been trained on; steps draw other sequences",
                                   changes.notes);
  const bool reorders =
      compare("data_order", name_of(Order::random), "; steps draw other sequences", changes.notes);
  if (!reorders && now.contains("data_order") &&
      recorded(stored, "sequences_per_step", sequences_per_step) != sequences_per_step) {
    changes.notes.emplace_back(
        "the place in the epochs is the step times sequences_per_step, so it moves: more sequences "
        "in a step skip some, and fewer repeat some");
  }
  return changes;
}

}  // namespace train
