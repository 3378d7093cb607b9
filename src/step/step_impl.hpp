#pragma once

#include <list>

#include "step/variant.hpp"

namespace stepgraph {

/// The state of a Step: its variants, and what they share. Calls need the device's turn, and the
/// device to be current.
class Step::Impl {
 public:
  Impl(const std::shared_ptr<detail::Exchange>& exchange, Step::Body body,
       const StepOptions& options);
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl();

  void run(const Key& key);
  void audit();
  void verify(double tolerance, const Key& key);
  Profile profile(const Key& key);
  void reset();

  detail::Device& device() const { return setup_.device(); }
  StepState& state() { return setup_.state; }
  const std::string& name() const { return setup_.options.name; }
  Mode mode() const { return setup_.mode(); }
  StepStats stats() const;
  /// That of the variant which ran last. Throws UsageError if it has none.
  const detail::Recording& recording() const;

 private:
  /// Runs `work`, and has whatever it throws state how far the iteration got.
  template <class Work>
  void attempt(const char* call, const Work& work);
  void require_idle(const char* call) const;
  detail::Variant& select(const Key& key);
  void after_iteration();
  void release() noexcept;

  detail::StepSetup setup_;
  std::list<detail::Variant> variants_;  // The one that ran last comes first.
};

}  // namespace stepgraph
