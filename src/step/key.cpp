#include "stepgraph/key.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "stepgraph/error.hpp"

namespace stepgraph {

std::int64_t Key::operator[](int index) const {
  if (index < 0 || index >= size_) {
    throw UsageError{fmt::format("the key {} has no part {}; pass one to run()", text(), index)};
  }
  return parts_.at(static_cast<std::size_t>(index));
}

std::string Key::text() const {
  return fmt::format("{{{}}}", fmt::join(parts_.begin(), parts_.begin() + size_, ", "));
}

}  // namespace stepgraph
