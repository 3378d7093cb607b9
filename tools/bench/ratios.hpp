// Speeds that depend on the machine, each beside a reference that is measured with it.
#pragma once

#include <vector>

namespace bench {

struct Ratio {
  const char* name;
  const char* reference;
  double seconds;
  double reference_seconds;
};

/// It needs 8 GiB of device memory, and as much pinned.
std::vector<Ratio> measure_ratios();

}  // namespace bench
