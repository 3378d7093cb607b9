// All of stepgraph's host interface. Kernels that draw random numbers also include random.cuh.
#pragma once

#include "stepgraph/allocator.hpp"
#include "stepgraph/context.hpp"
#include "stepgraph/error.hpp"
#include "stepgraph/ops.hpp"
#include "stepgraph/ports.hpp"
#include "stepgraph/step.hpp"
