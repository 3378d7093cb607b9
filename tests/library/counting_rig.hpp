#pragma once

#include <functional>
#include <string>
#include <vector>

#include "library/kernels.hpp"

/// Makes steps that keep their warnings. `count` is how often a body ran on the host, and `total`
/// how many iterations ran on the device.
struct CountingRig {
  using Body = std::function<void(sg::Frame&)>;

  sg::Step make(const Body& body, int warm_up = 3) {
    options.warm_up = warm_up;
    collect_warnings(options, warnings);
    return {gpu,
            [this, body](sg::Frame& f) {
              ++count;
              f.launch(kernel::add, 1, 1, total, 1);
              body(f);
            },
            options};
  }

  sg::Context gpu;
  sg::Tensor<float> total = gpu.zeros<float>({1});
  sg::StepOptions options;
  std::vector<std::string> warnings;
  int count = 0;
};
