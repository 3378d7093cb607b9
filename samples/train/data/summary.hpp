#pragma once

#include <string>

#include "batches.hpp"

namespace train {

/// One line, with no newline: what trains and in which order, what validates, and what is left out.
std::string summarize_data(const Corpus& corpus, const Batches& batches);

}  // namespace train
