#include "parameters.hpp"

namespace train {
namespace {

std::int64_t round_up(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) / unit * unit;
}

}  // namespace

std::int64_t Parameter::padded_size() const { return round_up(size(), alignment); }

Parameters::Parameters(const Config& config, const Layout& layout) : vocabulary{config.vocabulary} {
  using Role = Parameter::Role;
  const std::int64_t width = config.width;
  const std::int64_t own = width / layout.parts;
  const bool is_cut = layout.parts > 1;
  const auto padded = [](std::int64_t count) { return round_up(count, Parameter::alignment); };
  // A block has two norms of two vectors each, two closing biases, and two opening biases.
  const std::int64_t opening_biases = config.layers * (padded(3 * own) + padded(4 * own));
  vector_size = size = (6 * config.layers + 2) * padded(width) + opening_biases;
  common.begin = is_cut ? opening_biases : 0;
  std::int64_t next_cut_vector = 0;
  std::int64_t next_vector = common.begin;

  const auto add = [&](const std::string& name, Role role, const std::vector<std::int64_t>& extents,
                       std::int64_t cuts = 0) {
    std::int64_t& vectors = is_cut && cuts > 0 ? next_cut_vector : next_vector;
    std::int64_t& next = extents.size() == 1 ? vectors : size;
    all.push_back({name, role, extents, next, cuts});
    next += all.back().padded_size();
    return all.back();
  };
  const auto norm = [&](const std::string& name) {
    return Affine{add(name + ".weight", Role::gain, {width}),
                  add(name + ".bias", Role::bias, {width})};
  };
  const auto opening = [&](const std::string& name, std::int64_t out, std::int64_t cuts) {
    return Affine{add(name + ".weight", Role::weight, {out, width}, cuts),
                  add(name + ".bias", Role::bias, {out}, cuts)};
  };
  const auto closing = [&](const std::string& name, std::int64_t in) {
    return Affine{add(name + ".weight", Role::residual_weight, {width, in}, width),
                  add(name + ".bias", Role::bias, {width})};
  };
  const auto end_bucket = [&] {
    if (layout.is_spread()) size = round_up(size, Parameter::alignment * layout.replicas);
    buckets.push_back({buckets.empty() ? 0 : buckets.back().end, size});
  };

  tokens = add("wte.weight", Role::embedding, {config.rows(), width});
  positions = add("wpe.weight", Role::embedding, {config.context, width});
  end_bucket();
  common.end = size;
  for (int layer = 0; layer < config.layers; ++layer) {
    const std::string prefix = "h." + std::to_string(layer);
    blocks.push_back({norm(prefix + ".ln_1"), opening(prefix + ".attn.c_attn", 3 * own, 3),
                      closing(prefix + ".attn.c_proj", own), norm(prefix + ".ln_2"),
                      opening(prefix + ".mlp.c_fc", 4 * own, 1),
                      closing(prefix + ".mlp.c_proj", 4 * own)});
    end_bucket();
  }
  final_norm = norm("ln_f");
}

std::int64_t Parameters::count() const {
  std::int64_t total = 0;
  for (const Parameter& parameter : all) total += parameter.size();
  return total;
}

std::vector<Parameter> Parameters::unpadded() const {
  std::vector<Parameter> result = all;
  for (Parameter& parameter : result) {
    if (parameter.name == tokens.name) parameter.extents[0] = vocabulary;
  }
  return result;
}

}  // namespace train
