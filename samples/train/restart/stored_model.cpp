#include "restart/stored_model.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <stdexcept>

#include "corpus.hpp"
#include "restart/checkpoint.hpp"
#include "restart/metadata.hpp"
#include "restart/pretrained.hpp"

namespace train {
namespace {

Safetensors open_model(const std::filesystem::path& path) {
  return Safetensors{std::filesystem::is_directory(path) ? path / "model.safetensors" : path};
}

/// The bounds are those of the flags.
void require_sound(const Safetensors& file, const StoredModel& model) {
  const auto require = [&](const char* what, int value, int most) {
    if (value >= 1 && value <= most) return;
    file.refuse(fmt::format("its {} is {}, which is not from 1 to {}", what, value, most));
  };
  const Config& shape = model.shape;
  require("number of layers", shape.layers, 1024);
  require("width", shape.width, 1 << 16);
  require("context", shape.context, 1 << 17);
  require("vocabulary", shape.vocabulary, 1 << 20);
  if (shape.heads > 0 && shape.width % shape.heads != 0) {
    file.refuse(fmt::format("its {} heads do not divide its width, {}", shape.heads, shape.width));
  }
  if (std::ssize(model.alphabet) > shape.vocabulary) {
    file.refuse("its alphabet is larger than its vocabulary");
  }
}

}  // namespace

StoredModel describe_model(const std::string& path) {
  const Safetensors file = open_model(path);
  StoredModel model{path, is_checkpoint(file) ? checkpoint_shape(file) : pretrained_shape(file),
                    read_alphabet(file)};
  require_sound(file, model);
  return model;
}

std::vector<float> read_weights(const std::string& path, const Config& config) {
  const Safetensors file = open_model(path);
  return is_checkpoint(file) ? checkpoint_weights(file, config) : pretrained_weights(file, config);
}

std::string preset_for(const Config& shape) {
  const std::vector<std::string> names = preset_names();
  for (const std::string& name : names) {
    if (preset_named(name).config.width >= shape.width) return name;
  }
  return names.back();
}

void match_data(Corpus& corpus, const StoredModel& model) {
  const auto refuse = [&](const std::string& cause) {
    throw std::runtime_error{fmt::format("{}: {}", corpus.path(), cause)};
  };
  if (corpus.is_text() && model.alphabet.empty()) {
    refuse(fmt::format(
        "it is text, and the weights in {} know only their tokenizer's ids; give --data a file of "
        "such ids, which for GPT-2 is a file of GPT-2 tokens",
        model.path));
  }
  if (!corpus.is_text() && !model.alphabet.empty()) {
    refuse(fmt::format("it holds tokens, and the weights in {} learned from text", model.path));
  }
  if (corpus.is_text()) {
    const std::string lacking = corpus.use_alphabet(model.alphabet);
    if (lacking.empty()) return;
    refuse(fmt::format("it has bytes that are not in the alphabet of {}: {:#04x}", model.path,
                       fmt::join(bytes_of(lacking), " ")));
  }
  if (corpus.vocabulary() > model.shape.vocabulary) {
    refuse(fmt::format(
        "its vocabulary is {0}, and that of {1} is {2}; if its ids are below that, add --vocab {2}",
        corpus.vocabulary(), model.path, model.shape.vocabulary));
  }
}

}  // namespace train
