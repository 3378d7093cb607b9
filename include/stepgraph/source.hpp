// Where a launch or a call was written, which `Step::profile()` reports. It needs no debug info.
#pragma once

#include <vector_types.h>

#include <type_traits>

namespace stepgraph::detail {

struct Source {
  /// As a default argument, the caller's place.
  static constexpr Source here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file = nullptr;
  int line = 0;
};

/// A launch's grid, made from whatever makes a `dim3`. No default argument can follow a kernel's
/// arguments, so this is what takes the launch's place.
struct Grid {
  Grid(Source at = Source::here()) : source{at} {}
  Grid(unsigned x, Source at = Source::here()) : blocks{x}, source{at} {}
  Grid(unsigned x, unsigned y, Source at = Source::here()) : blocks{x, y}, source{at} {}
  Grid(unsigned x, unsigned y, unsigned z, Source at = Source::here())
      : blocks{x, y, z}, source{at} {}
  template <class Blocks, std::enable_if_t<std::is_class_v<std::remove_reference_t<Blocks>> &&
                                               std::is_convertible_v<Blocks, dim3>,
                                           int> = 0>
  Grid(Blocks&& all, Source at = Source::here())
      : blocks{convert(static_cast<Blocks&&>(all))}, source{at} {}

  dim3 blocks;
  Source source;

 private:
  static dim3 convert(dim3 all) { return all; }
};

}  // namespace stepgraph::detail
