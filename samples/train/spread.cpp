#include "spread.hpp"

#include <algorithm>

namespace train::spread {
namespace {

/// Brings one bucket at a time to the device, so the whole model never has to fit there.
std::vector<float> assemble(sg::Context& gpu, const Groups& groups, const Gpt& model,
                            const Floats& array, Range Piece::* place, bool keeps) {
  const Layout& layout = model.layout();
  const Cutter cutter{model.config(), model.parameters()};
  std::vector<float> whole(keeps ? cutter.whole().size : 0);
  for (std::size_t index = 0; const Range bucket : model.parameters().buckets) {
    const Floats piece = (model.pieces()[index++].*place).in(array);
    const auto parts = gpu.empty<float>({layout.parts, bucket.size()}, "gathered bucket");
    const Floats own = parts[layout.part()];
    layout.shards ? groups.of_part->all_gather(gpu, own, piece) : sg::copy(gpu, own, piece);
    if (groups.of_replica != nullptr) groups.of_replica->all_gather(gpu, parts, own);
    // This rank's part comes last, so that a comparison of results compares the common weights.
    for (int turn = 1; keeps && turn <= layout.parts; ++turn) {
      const int part = (layout.part() + turn) % layout.parts;
      cutter.put(whole, part, bucket, gpu.download(parts[part]));
    }
    gpu.synchronize();
  }
  return whole;
}

std::vector<float> first_weights(sg::Context& gpu, const Gpt& model, const Parameters& whole) {
  std::vector<float> weights(whole.size);
  for (const Parameter& parameter : whole.unpadded()) {
    const auto values = gpu.zeros<float>({parameter.size()}, "first weights");
    model.draw(gpu, parameter, values);
    std::ranges::copy(gpu.download(values), weights.begin() + parameter.offset);
  }
  return weights;
}

}  // namespace

void update(sg::Queue& q, const Groups& groups, const Gpt& model, const Recipe& recipe,
            const Floats& rate, const Floats& reported_norm) {
  section(q, "update");
  const OptimizerState& state = model.state();
  const Parameters& own = model.parameters();
  // Two data-parallel groups may sum in different orders, and the common weights must not drift.
  if (groups.of_replica != nullptr && groups.of_part != nullptr) {
    const Range first = model.pieces().front().range;
    const Range common{std::max(first.begin, own.common.begin), first.end};
    if (common.size() > 0) groups.of_replica->broadcast(q, common.in(state.grads));
  }

  std::vector<Floats> counted;
  for (const Range range : counted_ranges(own, model.layout())) {
    counted.push_back(range.in(state.grads));
  }
  Squares squares = sum_squares(q, counted, state.updates);
  squares.parts = sg::sum(q, squares.parts);
  groups.all->all_reduce(q, squares.parts);

  for (const auto& [range, weights, moments] : model.pieces()) {
    adamw(q,
          {weights.in(state.weights), range.in(state.rounded_weights), range.in(state.grads),
           moments.in(state.mean), moments.in(state.variance), state.updates},
          own.vector_size - range.begin, squares, recipe, rate, reported_norm);
  }
  if (!model.layout().shards) return;
  for (std::size_t index = 0; const Range bucket : own.buckets) {
    const Range share = model.pieces()[index++].range;
    const Halves rounded = bucket.in(state.rounded_weights);
    if (bucket.begin > 0) {
      groups.of_part->all_gather(q, rounded, share.in(state.rounded_weights));
    } else {
      groups.of_part->all_gather(q, bucket.in(state.weights), share.in(state.weights));
      sg::cast(q, rounded, bucket.in(state.weights));
    }
  }
}

void upload(sg::Context& gpu, const Gpt& model, ModelState from) {
  const OptimizerState& state = model.state();
  const Cutter cutter{model.config(), model.parameters()};
  if (from.weights.empty()) from.weights = first_weights(gpu, model, cutter.whole());
  for (std::size_t index = 0; const Range bucket : model.parameters().buckets) {
    const Piece& piece = model.pieces()[index++];
    const auto staged = gpu.empty<float>({bucket.size()}, "uploaded bucket");
    const auto bring = [&](const std::vector<float>& whole, const Floats& to) {
      if (whole.empty()) return;
      gpu.upload(staged, cutter.take(whole, model.layout().part(), bucket));
      const std::int64_t first = piece.range.begin - bucket.begin;
      sg::copy(gpu, to, staged.slice(first, first + to.size()));
    };
    bring(from.mean, piece.moments.in(state.mean));
    bring(from.variance, piece.moments.in(state.variance));
    bring(from.weights, piece.weights.in(state.weights));
    if (bucket.begin == 0) sg::copy(gpu, bucket.in(state.weights), staged);
    sg::cast(gpu, bucket.in(state.rounded_weights), staged);
  }
  sg::fill(gpu, state.updates, from.updates);
}

std::vector<float> download_weights(sg::Context& gpu, const Groups& groups, const Gpt& model,
                                    bool keeps) {
  return assemble(gpu, groups, model, model.state().weights, &Piece::weights, keeps);
}

ModelState download(sg::Context& gpu, const Groups& groups, const Gpt& model, bool keeps) {
  const OptimizerState& state = model.state();
  return {download_weights(gpu, groups, model, keeps),
          assemble(gpu, groups, model, state.mean, &Piece::moments, keeps),
          assemble(gpu, groups, model, state.variance, &Piece::moments, keeps),
          gpu.download(state.updates).front()};
}

}  // namespace train::spread
