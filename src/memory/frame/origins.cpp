#include "memory/frame/origins.hpp"

#include <fmt/format.h>

namespace stepgraph::detail {

using Declared = plan::Origin::Declared;

void Origins::begin(Operation kind, Source source) {
  const bool has_source = source.file != nullptr;
  const bool has_raw_argument = kind == Operation::undeclared && has_source;
  current_ = {.operation = current_.operation + 1,
              .source = has_source ? fmt::format("{}:{}", source.file, source.line) : "",
              .is_launch = kind == Operation::launch || has_raw_argument,
              .declared = has_raw_argument ? Declared::raw_argument : Declared::in_doubt,
              .owners = {}};
}

void Origins::add_owner(const Storage* storage, const plan::Touch& touch) {
  if (storage == nullptr) {
    current_.owners.push_back(
        {0, false, fmt::format("{} bytes at {:#x}", touch.end - touch.begin, touch.begin)});
    return;
  }
  const auto entry = numbers_.emplace(storage->weak_from_this(), numbers_.size() + 1).first;
  current_.owners.push_back({entry->second, storage->is_temporary(), storage->describe()});
}

plan::Origin Origins::finish(bool is_declared) const {
  plan::Origin origin = current_;
  if (is_declared) origin.declared = Declared::memory;
  return origin;
}

}  // namespace stepgraph::detail
