// A model of which no rank holds all: its update, and its way to and from the host.
#pragma once

#include <stepgraph/ranks.hpp>

#include "gpt.hpp"

namespace train {

/// A rank's three groups. Those that would have one member are null.
struct Groups {
  sg::Communicator* all = nullptr;
  sg::Communicator* of_replica = nullptr;  ///< Tensor-parallel.
  sg::Communicator* of_part = nullptr;     ///< Data-parallel.
};

/// All ranks call each of these together. They do what `Gpt`'s functions do for a whole model.
namespace spread {

void update(sg::Queue& q, const Groups& groups, const Gpt& model, const Recipe& recipe,
            const Floats& rate, const Floats& reported_norm);
/// Empty weights stand for those that a whole model starts with.
void upload(sg::Context& gpu, const Gpt& model, ModelState from);
/// One array of the whole model. A rank that does not `keep` it only helps, and gets nothing.
std::vector<float> download_weights(sg::Context& gpu, const Groups& groups, const Gpt& model,
                                    bool keeps);
ModelState download(sg::Context& gpu, const Groups& groups, const Gpt& model, bool keeps);

}  // namespace spread
}  // namespace train
