#include "parameters.hpp"

namespace train {

Parameters::Parameters(const Config& config) : vocabulary{config.vocabulary} {
  using Role = Parameter::Role;
  const std::int64_t width = config.width;
  // A block has two norms, of two vectors each, and biases of 3, 1, 4 and 1 times the width.
  vector_size = size = (13 * config.layers + 2) * width;
  std::int64_t next_vector = 0;

  const auto add = [&](const std::string& name, Role role,
                       const std::vector<std::int64_t>& extents) {
    std::int64_t& next = extents.size() == 1 ? next_vector : size;
    all.push_back({name, role, extents, next});
    next += all.back().size();
    return all.back();
  };
  const auto norm = [&](const std::string& name) {
    return Affine{add(name + ".weight", Role::gain, {width}),
                  add(name + ".bias", Role::bias, {width})};
  };
  const auto linear = [&](const std::string& name, Role role, std::int64_t out, std::int64_t in) {
    return Affine{add(name + ".weight", role, {out, in}), add(name + ".bias", Role::bias, {out})};
  };

  tokens = add("wte.weight", Role::embedding, {config.rows(), width});
  positions = add("wpe.weight", Role::embedding, {config.context, width});
  for (int layer = 0; layer < config.layers; ++layer) {
    const std::string prefix = "h." + std::to_string(layer);
    blocks.push_back(
        {norm(prefix + ".ln_1"), linear(prefix + ".attn.c_attn", Role::weight, 3 * width, width),
         linear(prefix + ".attn.c_proj", Role::residual_weight, width, width),
         norm(prefix + ".ln_2"), linear(prefix + ".mlp.c_fc", Role::weight, 4 * width, width),
         linear(prefix + ".mlp.c_proj", Role::residual_weight, width, 4 * width)});
  }
  final_norm = norm("ln_f");
}

std::vector<Parameter> Parameters::unpadded() const {
  std::vector<Parameter> result = all;
  for (Parameter& parameter : result) {
    if (parameter.name == tokens.name) parameter.extents[0] = vocabulary;
  }
  return result;
}

}  // namespace train
