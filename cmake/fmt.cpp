// The definitions that fmt's shared library would hold. They are inline here, so this file uses
// them, and is compiled without optimisation, which would leave no copy for other files to link.
// Using fmt header-only everywhere would double the time of a build.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace stepgraph::detail {

void define_fmt() {
  fmt::memory_buffer buffer;
  fmt::format_to(fmt::appender{buffer}, "{}", "");
  fmt::print("{}", fmt::format("{}", fmt::formatted_size("{}", 0.)));
  fmt::print(stderr, "{}", 0.F);
}

}  // namespace stepgraph::detail
