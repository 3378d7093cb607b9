#pragma once

#include <map>
#include <memory>

#include "memory/storage.hpp"
#include "plan/holds.hpp"
#include "stepgraph/arguments.hpp"
#include "stepgraph/source.hpp"

namespace stepgraph::detail {

/// Describes one operation after another for a profile: its place, and whose memory it touches.
class Origins {
 public:
  void begin(Operation kind, Source source);
  /// `storage` is null for a bare range.
  void add_owner(const Storage* storage, const plan::Touch& touch);
  /// `is_declared` says whether the operation's touches count.
  plan::Origin finish(bool is_declared) const;

 private:
  plan::Origin current_;
  // Weak pointers tell apart temporaries that had the same address on the host.
  std::map<std::weak_ptr<const Storage>, std::size_t, std::owner_less<>> numbers_;
};

}  // namespace stepgraph::detail
