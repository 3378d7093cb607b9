#include "restart/checkpoint.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "batches.hpp"
#include "parameters.hpp"
#include "restart/metadata.hpp"

namespace train {
namespace {

constexpr const char* format_name = "stepgraph-train";
constexpr const char* format_version = "1";
constexpr const char* checksum_name = "crc32";

struct Group {
  const char* prefix;
  std::vector<float> ModelState::* array;
};
constexpr Group groups[] = {{"weights.", &ModelState::weights},
                            {"mean.", &ModelState::mean},
                            {"variance.", &ModelState::variance}};

/// Of all the ids, or of evenly spaced runs of them where reading all would delay each start.
std::uint32_t fingerprint(const Corpus& corpus) {
  constexpr std::int64_t runs = 256;
  constexpr std::int64_t run_length = 65536;
  const std::int64_t stride = std::max(run_length, corpus.size() / runs);
  std::vector<int> ids;
  std::uint32_t crc = 0;
  for (std::int64_t first = 0; first < std::min(corpus.size(), runs * stride); first += stride) {
    ids.resize(std::min(run_length, corpus.size() - first));
    corpus.read(first, ids);
    crc = crc32(bytes_of(ids), crc);
  }
  return crc;
}

/// The shortest text that reads back as the same number.
std::string text(auto number) { return fmt::format("{}", number); }

void require_known_format(const Safetensors& file) {
  if (!is_checkpoint(file)) {
    file.refuse("it is not a checkpoint of stepgraph-train; for GPT-2 weights, see --init-from");
  }
  if (field(file, "version") != format_version) {
    file.refuse(fmt::format("its format version is {:.40}, and this release reads version {}",
                            field(file, "version"), format_version));
  }
}

/// The version comes first, because a later one may be checked in another way.
void require_intact(const Safetensors& file) {
  require_known_format(file);
  const std::array computed{crc32(file.bytes().first(file.bytes().size() - 4))};
  if (!std::ranges::equal(file.tensor(checksum_name, {4}).bytes, bytes_of(computed))) {
    file.refuse("it is damaged: its checksum does not match its contents");
  }
}

std::vector<std::string> differences(const Safetensors& file, const Metadata& wanted) {
  std::vector<std::string> found;
  for (const auto& [key, value] : wanted) {
    const std::string& stored = field(file, key);
    if (stored == value) continue;
    found.push_back(key == "alphabet"
                        ? "the alphabet differs"
                        : fmt::format("{} was {:.40} and is now {}", key, stored, value));
  }
  return found;
}

/// Returns the changes to the data that the run may go on with.
DataChanges require_same_run(const Safetensors& file, const RunDescription& run) {
  DataChanges data = compare_data(file.metadata(), run.data, run.recipe.at("sequences_per_step"));
  std::vector<std::string> found = differences(file, run.identity);
  found.insert(found.end(), data.refusals.begin(), data.refusals.end());
  if (!found.empty()) {
    file.refuse(fmt::format("it belongs to another run: {}", fmt::join(found, "; ")));
  }
  // Only --keep-best acts on a comparison of losses, so other runs may change their batch quietly.
  if (run.keeps_best && !data.validates_anew && file.metadata().contains("val_sequences")) {
    for (const std::string& change :
         differences(file, {{"val_sequences", text(run.val_sequences)}})) {
      data.notes.push_back(change + "; the best validation loss starts anew");
      data.validates_anew = true;
    }
  }
  return data;
}

std::optional<double> comparable_loss(const Safetensors& file, const DataChanges& data,
                                      const std::string& key) {
  return data.validates_anew ? std::nullopt : optional_number(file, key);
}

std::vector<float> read_group(const Safetensors& file, const Group& group, const Config& config) {
  const Parameters parameters{config};
  // All are found first, so that a wrong shape is never allocated.
  std::vector<std::pair<std::int64_t, Bytes>> parts;
  for (const Parameter& parameter : parameters.unpadded()) {
    const std::string name = group.prefix + parameter.name;
    const StoredTensor tensor = parameter.name == parameters.positions.name
                                    ? file.first_rows(name, parameter.extents)
                                    : file.tensor(name, parameter.extents);
    if (tensor.dtype != "F32") file.refuse(fmt::format("'{}' is not F32", name));
    parts.emplace_back(parameter.offset, tensor.bytes);
  }
  std::vector<float> flat(parameters.size);
  for (const auto& [offset, bytes] : parts) std::memcpy(&flat[offset], bytes.data(), bytes.size());
  return flat;
}

}  // namespace

RunDescription::RunDescription(const Options& options, const Corpus& corpus)
    : config{options.config},
      identity{{"layers", text(config.layers)},
               {"heads", text(config.heads)},
               {"width", text(config.width)},
               {"context", text(config.context)},
               {"vocabulary", text(config.vocabulary)},
               {"alphabet", to_hexadecimal(corpus.alphabet())},
               {"data_tokens", text(corpus.size())},
               {"data_crc32", fmt::format("{:08x}", fingerprint(corpus))},
               {"seed", text(options.seed)}},
      recipe{{"steps", text(options.recipe.steps)},
             {"sequences_per_step", text(options.sequences_per_step())},
             {"learning_rate", text(options.recipe.peak_rate)},
             {"warmup_steps", text(options.recipe.warm_up_steps)},
             {"dropout", text(config.dropout)}},
      optional_recipe{{"beta1", text(options.recipe.beta1)},
                      {"beta2", text(options.recipe.beta2)},
                      {"epsilon", text(options.recipe.epsilon)},
                      {"weight_decay", text(options.recipe.weight_decay)},
                      {"clip_norm", text(options.recipe.clip_norm)},
                      {"final_share", text(options.recipe.final_share)}},
      data{record_data(corpus)},
      val_sequences{std::int64_t{config.batch} *
                    count_validation_batches(corpus, config, options.validation_batches)},
      keeps_best{options.keeps_best} {
  begin_with({});
}

void RunDescription::begin_with(const std::vector<float>& first_weights) {
  std::uint32_t crc = crc32(bytes_of(first_weights));
  for (const auto& [key, value] : settings()) crc = crc32(bytes_of(key + value), crc);
  origin = fmt::format("{:08x}", crc);
}

Metadata RunDescription::settings() const {
  Metadata all;
  for (const Metadata* part : {&identity, &recipe, &optional_recipe, &data}) {
    all.insert(part->begin(), part->end());
  }
  return all;
}

void write_checkpoint(LockedFile& file, const RunDescription& run, const Checkpoint& checkpoint,
                      std::optional<double> val_loss) {
  const Progress& progress = checkpoint.progress;
  Metadata metadata{{"format", format_name},
                    {"version", format_version},
                    {"origin", run.origin},
                    {"step", text(progress.step)},
                    {"updates", text(checkpoint.model.updates)},
                    {"random_iteration", text(progress.random_iteration)},
                    {"random_seed", text(progress.random_seed)},
                    {"val_sequences", text(run.val_sequences)},
                    {"loss_sum", text(progress.losses.sum)},
                    {"loss_count", text(progress.losses.count)}};
  if (const auto best = progress.losses.best_validation) metadata["best_val_loss"] = text(*best);
  if (val_loss) metadata["val_loss"] = text(*val_loss);
  metadata.merge(run.settings());

  const Parameters parameters{run.config};
  std::vector<StoredTensor> tensors;
  for (const Group& group : groups) {
    const std::vector<float>& flat = checkpoint.model.*group.array;
    if (std::ssize(flat) != parameters.size) throw std::logic_error{"a checkpoint is incomplete"};
    for (const Parameter& parameter : parameters.unpadded()) {
      const std::string name = group.prefix + parameter.name;
      const auto values = std::span{flat}.subspan(parameter.offset, parameter.size());
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
        throw std::runtime_error{fmt::format(
            "'{}' is not finite after step {}, so no checkpoint is written", name, progress.step)};
      }
      tensors.push_back({name, "F32", parameter.extents, bytes_of(values)});
    }
  }

  // As the last tensor, the checksum covers the header too.
  std::array<std::uint32_t, 1> checksum{};
  tensors.push_back({checksum_name, "U8", {4}, bytes_of(checksum)});
  const std::string header = safetensors_header(metadata, tensors);
  std::vector<Bytes> pieces{bytes_of(header)};
  for (const StoredTensor& tensor : tensors) {
    checksum[0] = crc32(pieces.back(), checksum[0]);
    pieces.push_back(tensor.bytes);
  }
  file.replace(pieces);
}

Resumed read_checkpoint(const std::string& path, const RunDescription& run) {
  const Safetensors file{path};
  require_intact(file);
  const DataChanges data = require_same_run(file, run);

  Metadata recipe = run.recipe;
  for (const auto& entry : run.optional_recipe) {
    if (file.metadata().contains(entry.first)) recipe.insert(entry);
  }
  Resumed resumed{
      {}, differences(file, recipe), comparable_loss(file, data, "val_loss"), read_origin(file)};
  resumed.changes.insert(resumed.changes.end(), data.notes.begin(), data.notes.end());
  ModelState& model = resumed.checkpoint.model;
  Progress& progress = resumed.checkpoint.progress;
  read_number(file, "step", progress.step);
  read_number(file, "updates", model.updates);
  read_number(file, "random_iteration", progress.random_iteration);
  read_number(file, "random_seed", progress.random_seed);
  read_number(file, "loss_sum", progress.losses.sum);
  read_number(file, "loss_count", progress.losses.count);
  progress.losses.best_validation = comparable_loss(file, data, "best_val_loss");

  for (const Group& group : groups) model.*group.array = read_group(file, group, run.config);
  return resumed;
}

std::optional<double> read_val_loss(const std::string& path, const RunDescription& run) {
  const Safetensors file{path};
  require_known_format(file);
  return comparable_loss(file, require_same_run(file, run), "val_loss");
}

void require_own_checkpoint(const std::string& path, const RunDescription& run) {
  const Safetensors file{path};
  require_known_format(file);
  require_same_run(file, run);
  if (read_origin(file) == run.origin) return;
  file.refuse("it belongs to another run, which began with other settings or weights; move it");
}

bool is_checkpoint(const Safetensors& file) {
  return file.metadata().contains("format") && field(file, "format") == format_name;
}

Config checkpoint_shape(const Safetensors& file) {
  require_known_format(file);
  Config shape;
  read_number(file, "layers", shape.layers);
  read_number(file, "heads", shape.heads);
  read_number(file, "width", shape.width);
  read_number(file, "context", shape.context);
  read_number(file, "vocabulary", shape.vocabulary);
  return shape;
}

std::vector<float> checkpoint_weights(const Safetensors& file, const Config& config) {
  require_intact(file);
  return read_group(file, groups[0], config);
}

}  // namespace train
