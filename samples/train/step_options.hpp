#pragma once

#include <stepgraph/step.hpp>

#include "options.hpp"

namespace train {

/// What the command line says about each of the trainer's steps.
inline stepgraph::StepOptions step_options(const Options& options, const char* name) {
  stepgraph::StepOptions step;
  step.name = name;
  step.mode = options.mode == "eager" ? stepgraph::Mode::eager : stepgraph::Mode::replay;
  step.seed = options.seed;
  step.reordering.enabled = options.reorders;
  step.validation.enabled = options.checks;
  return step;
}

}  // namespace train
