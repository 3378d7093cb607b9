#include "restart/pretrained.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <tuple>

#include "restart/metadata.hpp"
#include "restart/published_layout.hpp"

namespace train {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

fs::path settings_beside(const Safetensors& file) {
  return fs::path{file.path()}.replace_filename("config.json");
}

[[noreturn]] void refuse_settings(const Safetensors& file, const std::string& cause) {
  throw std::runtime_error{fmt::format("{}: {}", settings_beside(file).string(), cause)};
}

/// Empty if there is no config.json.
json read_settings(const Safetensors& file) {
  if (!fs::exists(settings_beside(file))) return json::object();
  const MappedFile mapped{settings_beside(file)};
  const Bytes text = mapped.bytes();
  if (text.size() > Safetensors::most_header_bytes) {
    refuse_settings(file, "it is too large for a model's settings");
  }
  json settings = json::parse(text.begin(), text.end(), nullptr, false);
  if (!settings.is_object()) refuse_settings(file, "it is not a JSON object");
  return settings;
}

/// Checks the settings that change the model's results and that no tensor's shape shows.
void check_settings(const Safetensors& file, const Config& config) {
  const json settings = read_settings(file);
  const std::pair<const char*, json> needs[] = {{"model_type", "gpt2"},
                                                {"n_layer", config.layers},
                                                {"n_head", config.heads},
                                                {"activation_function", "gelu_new"},
                                                {"layer_norm_epsilon", 1e-5},
                                                {"scale_attn_weights", true},
                                                {"scale_attn_by_inverse_layer_idx", false}};
  for (const auto& [key, needed] : needs) {
    const auto found = settings.find(key);
    if (found == settings.end() || *found == needed) continue;
    if (needed == "gelu_new" && *found == "gelu_pytorch_tanh") continue;  // The same function.
    refuse_settings(file, fmt::format("its {} is {:.40}, and this model needs {}", key,
                                      found->is_primitive() ? found->dump() : found->type_name(),
                                      needed.dump()));
  }
}

float from_half(std::uint16_t bits) {
  const int exponent = (bits >> 10U) & 31;
  const int fraction = bits & 1023;
  const float size = exponent == 31 ? INFINITY
                     : exponent == 0
                         ? std::ldexp(static_cast<float>(fraction), -24)
                         : std::ldexp(static_cast<float>(fraction + 1024), exponent - 25);
  return (bits & 0x8000U) != 0 ? -size : size;
}

std::vector<float> floats_of(const Safetensors& file, const StoredTensor& tensor) {
  std::vector<float> values;
  if (tensor.dtype == "F32") {
    values.resize(tensor.bytes.size() / 4);
    std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
  } else if (const bool is_half = tensor.dtype == "F16"; is_half || tensor.dtype == "BF16") {
    values.resize(tensor.bytes.size() / 2);
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::uint16_t bits = 0;
      std::memcpy(&bits, &tensor.bytes[2 * i], sizeof bits);
      values[i] = is_half ? from_half(bits) : std::bit_cast<float>(std::uint32_t{bits} << 16U);
    }
  } else {
    file.refuse(fmt::format("'{}' is {}, not F32, F16 or BF16", tensor.name, tensor.dtype));
  }
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    file.refuse(fmt::format("'{}' holds a number that is not finite", tensor.name));
  }
  return values;
}

std::string prefix_in(const Safetensors& file) {
  return file.tensors().contains("transformer.wte.weight") ? "transformer." : "";
}

/// The rows and the columns.
std::pair<int, int> matrix_shape(const Safetensors& file, const std::string& name) {
  const auto found = file.tensors().find(name);
  if (found == file.tensors().end()) {
    file.refuse(fmt::format("it is neither a checkpoint nor a GPT-2: it has no '{}'", name));
  }
  const std::vector<std::int64_t>& shape = found->second.shape;
  if (shape.size() != 2 || std::ranges::max(shape) > INT_MAX) {
    file.refuse(fmt::format("'{}' is not an embedding", name));
  }
  return {static_cast<int>(shape[0]), static_cast<int>(shape[1])};
}

}  // namespace

Config pretrained_shape(const Safetensors& file) {
  const std::string prefix = prefix_in(file);
  Config shape;
  std::tie(shape.vocabulary, shape.width) = matrix_shape(file, prefix + "wte.weight");
  shape.context = matrix_shape(file, prefix + "wpe.weight").first;
  while (file.tensors().contains(fmt::format("{}h.{}.ln_1.weight", prefix, shape.layers))) {
    ++shape.layers;
  }
  const json settings = read_settings(file);
  if (const auto heads = settings.find("n_head"); heads != settings.end()) {
    if (!heads->is_number_unsigned() || *heads < 1 || *heads > shape.width) {
      refuse_settings(file, "its n_head is not a number of heads");
    }
    shape.heads = *heads;
  }
  // An export says so itself, because it may be parted from its config.json.
  if (file.metadata().contains("n_head")) read_number(file, "n_head", shape.heads);
  return shape;
}

std::vector<float> pretrained_weights(const Safetensors& file, const Config& config) {
  const std::string prefix = prefix_in(file);
  const Parameters parameters{config};
  // All are found first, so that a wrong shape is never allocated.
  std::vector<std::pair<Parameter, StoredTensor>> parts;
  std::set<std::string> used;
  for (const Parameter& parameter : parameters.unpadded()) {
    const std::string name = prefix + parameter.name;
    parts.emplace_back(parameter, parameter.name == parameters.positions.name
                                      ? file.first_rows(name, parameter.extents)
                                      : file.tensor(name, published_shape(parameter)));
    used.insert(name);
  }

  std::vector<float> flat(parameters.size);
  for (const auto& [parameter, tensor] : parts) {
    const std::vector<float> values = floats_of(file, tensor);
    if (is_published_transposed(parameter)) {
      transpose(values, tensor.shape[0], &flat[parameter.offset]);
    } else {
      std::ranges::copy(values, &flat[parameter.offset]);
    }
  }

  const Bytes embedding = file.tensors().at(prefix + parameters.tokens.name).bytes;
  for (const auto& [name, tensor] : file.tensors()) {
    const bool is_causal_mask = name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
    if (used.contains(name) || is_causal_mask) continue;
    if (name != "lm_head.weight")
      file.refuse(fmt::format("this model has no place for '{}'", name));
    if (!std::ranges::equal(tensor.bytes, embedding)) {
      file.refuse("'lm_head.weight' differs from the token embedding, and this model ties them");
    }
  }
  check_settings(file, config);
  return flat;
}

}  // namespace train
