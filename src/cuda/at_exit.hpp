#pragma once

#include <utility>

namespace stepgraph::cuda {

/// Calls `action` however the scope is left. It must not throw.
template <class Action>
class [[nodiscard]] AtExit {
 public:
  explicit AtExit(Action action) : action_{std::move(action)} {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() { action_(); }

 private:
  Action action_;
};

}  // namespace stepgraph::cuda
