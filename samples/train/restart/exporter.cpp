#include "restart/exporter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "restart/metadata.hpp"
#include "restart/published_layout.hpp"

namespace train {
namespace {

constexpr const char* exported_weights = "model.safetensors";
constexpr const char* export_mark = "exported_by";

bool is_export_of(const std::string& origin, const std::filesystem::path& model) {
  if (!std::filesystem::exists(model)) return false;
  const Safetensors file{model};
  return file.metadata().contains(export_mark) && read_origin(file) == origin;
}

std::string exported_settings(const Config& config, std::optional<int> end_of_text) {
  using nlohmann::json;
  // transformers' default is GPT-2's id, which another vocabulary may not even have.
  const json end = end_of_text ? json(*end_of_text) : json(nullptr);
  const json dropout = json::parse(fmt::format("{}", config.dropout));
  const json settings{{"architectures", json::array({"GPT2LMHeadModel"})},
                      {"model_type", "gpt2"},
                      {"n_layer", config.layers},
                      {"n_head", config.heads},
                      {"n_embd", config.width},
                      {"n_positions", config.context},
                      {"vocab_size", config.vocabulary},
                      {"activation_function", "gelu_new"},
                      {"layer_norm_epsilon", 1e-5},
                      {"tie_word_embeddings", true},
                      {"attn_pdrop", dropout},
                      {"embd_pdrop", dropout},
                      {"resid_pdrop", dropout},
                      {"bos_token_id", end},
                      {"eos_token_id", end}};
  return settings.dump(2) + '\n';
}

}  // namespace

Exporter::Exporter(const Options& options, const Tokenizer& tokenizer, bool is_resumed,
                   std::string origin)
    : config_{options.config},
      tokenizer_{tokenizer},
      folder_{options.export_folder},
      origin_{std::move(origin)} {
  if (folder_.empty() || !options.leads()) return;
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) {
    throw std::runtime_error{
        fmt::format("{}: it cannot be made a folder: {}", folder_.string(), error.message())};
  }
  model_.emplace(folder_ / exported_weights);
  const auto require_absent = [&](const std::string& name) {
    if (!std::filesystem::exists(folder_ / name)) return;
    throw std::runtime_error{fmt::format("{}: it exists; move it, or --export to another folder",
                                         (folder_ / name).string())};
  };
  if (!is_resumed || !is_export_of(origin_, folder_ / exported_weights)) {
    require_absent(exported_weights);
    for (const auto& [name, contents] : small_files()) require_absent(name);
  }
  // What is left of another tokenizer could be read in place of this one.
  const auto own = tokenizer_.files();
  for (const char* name : tokenizer_file_names) {
    if (!own.empty() && !own.contains(name)) require_absent(name);
  }
}

std::map<std::string, std::string> Exporter::small_files() const {
  std::map<std::string, std::string> files = tokenizer_.files();
  files["config.json"] = exported_settings(config_, tokenizer_.end_of_text());
  return files;
}

void Exporter::write(std::span<const float> weights) {
  if (!model_) return;
  const Parameters layout{config_};
  if (std::ssize(weights) != layout.size) throw std::logic_error{"an export is incomplete"};
  const std::vector<Parameter> parameters = layout.unpadded();
  const auto values_of = [&](const Parameter& p) { return weights.subspan(p.offset, p.size()); };
  std::vector<StoredTensor> tensors;
  for (const Parameter& parameter : parameters) {
    if (!std::ranges::all_of(values_of(parameter), [](float x) { return std::isfinite(x); })) {
      throw std::runtime_error{
          fmt::format("'{}' is not finite, so nothing is exported", parameter.name)};
    }
    tensors.push_back({"transformer." + parameter.name, "F32", published_shape(parameter),
                       bytes_of(values_of(parameter))});
  }
  const Metadata metadata{{"format", "pt"},
                          {export_mark, "stepgraph-train"},
                          {"origin", origin_},
                          {"n_head", std::to_string(config_.heads)},
                          {"alphabet", to_hexadecimal(tokenizer_.alphabet())}};

  // The weights go first, so that a kill or a full disk in the long write leaves nothing behind
  // that would stop a second try.
  model_->replace_by([&](Descriptor& file) {
    file.write(bytes_of(safetensors_header(metadata, tensors)));
    std::vector<float> transposed;
    for (const Parameter& parameter : parameters) {
      std::span<const float> values = values_of(parameter);
      if (is_published_transposed(parameter)) {
        transposed.resize(values.size());
        transpose(values, parameter.extents[0], transposed.data());
        values = transposed;
      }
      file.write(bytes_of(values));
    }
  });
  for (const auto& [name, contents] : small_files()) {
    LockedFile{folder_ / name}.replace({bytes_of(contents)});
  }
  fmt::print("exported to {}\n", folder_.string());
}

}  // namespace train
