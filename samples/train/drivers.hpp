// The two ways to drive the training loop: through stepgraph, and through bare CUDA calls.
#pragma once

#include <cstdio>

#include "monitor.hpp"
#include "options.hpp"
#include "plain_graph.hpp"
#include "step_options.hpp"

namespace train {

namespace sg = stepgraph;

/// For `--mode graph` and `--mode eager`.
class LibraryDriver {
 public:
  using Input = sg::Input<int>;
  using Value = sg::Value<float>;
  using Output = sg::Output<float>;
  using Step = sg::Step;

  LibraryDriver(sg::Context& gpu, const Options& options) : gpu_{gpu}, options_{options} {}

  sg::Context& runtime() { return gpu_; }

  sg::Step make_step(const char* name, plain::Step::Body body) {
    return {gpu_, [body = std::move(body)](sg::Frame& f) { body(f, f.random()); },
            step_options(options_, name)};
  }

  void run(sg::Step& training, bool is_last) const {
    if (is_last && options_.verify) return training.verify();
    if (!is_last || !options_.profiles) return training.run();
    if (training.stats().captures > 0) {
      std::printf("\n%s\n", training.profile().text().c_str());
      return;
    }
    std::puts("note: no graph was captured, so --profile shows nothing");
    training.run();
  }

  /// For use before the weights are trusted.
  void audit(sg::Step& training) const {
    if (options_.checks) training.audit();
  }

  MemoryFigures finish(sg::Step& training) const {
    audit(training);
    // A run that resumes at its last few steps ends before it captures.
    if (training.stats().captures > 0) {
      if (!options_.plan.empty()) training.write_plan(options_.plan);
      if (!options_.dot.empty()) training.write_dot(options_.dot);
    } else if (!options_.plan.empty() || !options_.dot.empty()) {
      std::puts("note: no graph was captured, so --plan and --dot write nothing");
    }
    return {gpu_.memory().live_peak_bytes, gpu_.memory().reserved_bytes,
            gpu_.memory().lasting_bytes};
  }

 private:
  sg::Context& gpu_;
  const Options& options_;
};

/// For `--mode plain-graph`.
class PlainDriver {
 public:
  using Input = plain::Input<int>;
  using Value = plain::Value;
  using Output = plain::Output;
  using Step = plain::Step;

  PlainDriver(sg::Context& gpu, const Options& options)
      : gpu_{gpu}, runtime_{gpu}, seed_{options.seed} {}

  plain::Runtime& runtime() { return runtime_; }

  plain::Step make_step(const char* /*name*/, plain::Step::Body body) {
    return {runtime_, std::move(body), seed_};
  }

  static void run(plain::Step& training, bool /*is_last*/) { training.run(); }
  /// A graph captured by hand has nothing that could check it.
  static void audit(plain::Step& /*training*/) {}

  MemoryFigures finish(const plain::Step& /*training*/) const {
    return {gpu_.memory().live_peak_bytes + runtime_.live_peak_bytes(),
            gpu_.memory().reserved_bytes + runtime_.reserved_bytes(), gpu_.memory().lasting_bytes};
  }

 private:
  sg::Context& gpu_;
  plain::Runtime runtime_;
  std::uint64_t seed_;
};

}  // namespace train
