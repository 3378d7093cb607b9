#pragma once

#include "stepgraph/step.hpp"

namespace stepgraph::detail {

/// The mode to run in, given the program's choice and the text of STEPGRAPH_MODE, which may be
/// null. The variable cannot make a step replay, since the body may have been written to need its
/// host code. Throws UsageError for a word that is no mode.
Mode effective_mode(Mode chosen, const char* variable);

}  // namespace stepgraph::detail
