#include "restart/pretrained.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "parameters.hpp"
#include "restart/safetensors.hpp"

namespace train {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Checks the settings that change the model's results and that no tensor's shape shows.
void check_settings(const std::string& path, const Config& config) {
  const auto refuse = [&](const std::string& cause) {
    throw std::runtime_error{fmt::format("{}: {}", path, cause)};
  };
  const MappedFile file{path};
  const Bytes text = file.bytes();
  if (text.size() > Safetensors::most_header_bytes)
    refuse("it is too large for a model's settings");
  const json settings = json::parse(text.begin(), text.end(), nullptr, false);
  if (!settings.is_object()) refuse("it is not a JSON object");

  const std::pair<const char*, json> needs[] = {{"model_type", "gpt2"},
                                                {"n_head", config.heads},
                                                {"activation_function", "gelu_new"},
                                                {"layer_norm_epsilon", 1e-5},
                                                {"scale_attn_weights", true},
                                                {"scale_attn_by_inverse_layer_idx", false}};
  for (const auto& [key, needed] : needs) {
    const auto found = settings.find(key);
    if (found == settings.end() || *found == needed) continue;
    if (needed == "gelu_new" && *found == "gelu_pytorch_tanh") continue;  // The same function.
    refuse(fmt::format("its {} is {:.40}, and this model needs {}", key,
                       found->is_primitive() ? found->dump() : found->type_name(), needed.dump()));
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

/// Hugging Face keeps a linear layer's weight as `[in, out]`.
bool is_transposed(const Parameter& parameter) {
  return parameter.role == Parameter::Role::weight ||
         parameter.role == Parameter::Role::residual_weight;
}

}  // namespace

std::vector<float> read_pretrained(const std::string& path, const Config& config) {
  const fs::path model =
      fs::is_directory(path) ? fs::path{path} / "model.safetensors" : fs::path{path};
  const Safetensors file{model};
  const std::string prefix =
      file.tensors().contains("transformer.wte.weight") ? "transformer." : "";

  const Parameters parameters{config};
  std::vector<float> flat(parameters.size);
  std::set<std::string> used;
  for (const Parameter& parameter : parameters.unpadded()) {
    std::vector<std::int64_t> shape = parameter.extents;
    if (is_transposed(parameter)) std::swap(shape[0], shape[1]);
    const StoredTensor& tensor = file.tensor(prefix + parameter.name, shape);
    used.insert(tensor.name);
    const std::vector<float> values = floats_of(file, tensor);
    float* to = &flat[parameter.offset];
    if (!is_transposed(parameter)) {
      std::ranges::copy(values, to);
      continue;
    }
    for (std::int64_t out = 0; out < shape[1]; ++out) {
      for (std::int64_t in = 0; in < shape[0]; ++in) *to++ = values[in * shape[1] + out];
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
  if (const fs::path settings = model.parent_path() / "config.json"; fs::exists(settings)) {
    check_settings(settings, config);
  }
  return flat;
}

}  // namespace train
