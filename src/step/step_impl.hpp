#pragma once

#include <list>

#include "step/variant.hpp"

namespace stepgraph::detail {

/// The state of a Step: its variants, and whether it may run. Calls need the device's turn, and the
/// device to be current.
class Runner {
 public:
  Runner(const std::shared_ptr<Exchange>& exchange, Step::Body body, const StepOptions& options);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  void run(const Key& key);
  void audit();
  void verify(double tolerance, const Key& key);
  Profile profile(const Key& key);
  void reset();

  Device& device() const { return setup_.device(); }
  StepState& state() { return setup_.state; }
  const std::string& name() const { return setup_.options.name; }
  Mode mode() const { return setup_.mode; }
  StepStats stats() const;
  /// That of the variant which ran last. Throws UsageError if it has none.
  const Recording& recording() const;

 private:
  /// Runs `work`, and has whatever it throws state how far the iteration got.
  template <class Work>
  void attempt(const char* call, const Work& work);
  void require_idle(const char* call) const;
  Variant& select(const Key& key);
  void after_iteration();
  void release() noexcept;

  StepSetup setup_;
  std::list<Variant> variants_;  // The one that ran last comes first.
  bool running_ = false;
  bool broken_ = false;
  bool released_ = false;
};

}  // namespace stepgraph::detail
