#pragma once

#include <functional>
#include <optional>

#include "record/watch.hpp"
#include "step/step_setup.hpp"
#include "step/capture/recording.hpp"

namespace stepgraph::detail {

/// One call of a step's body, eager or captured: what its Frame can ask for beyond memory and
/// streams, which are the Body's.
class Pass {
 public:
  /// Ends the segment at a Break and, unless the rest is to be skipped, begins the next.
  using OnBreak = std::function<Flow(Interruption)>;

  Pass(StepSetup& setup, const Key& key, Body& body, record::Annotations& annotations);
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass();

  /// That of the body which is running on this thread, if any.
  static Pass* current();

  /// Calls the body. Its first segment has begun, and its last is left open.
  Flow run(OnBreak on_break);

  StepSetup& setup() const { return setup_; }
  const Key& key() const { return key_; }
  Body& body() const { return body_; }
  Random random();
  void run_break(Interruption interruption);
  /// `otherwise` may be empty. See branch.cu.
  void run_branch(const Tensor<std::int32_t>& condition, const Frame::Arm& then,
                  const Frame::Arm& otherwise, bool loops);

  /// Runs `work`, such as a library's call, out of sight of the checks. They take `meaning` for
  /// the nodes that it adds.
  void run_opaque(trace::Event meaning, const std::function<void()>& work);
  /// Notes which rules this thread waives from here on, so that audits know them too.
  void note_waivers();
  void note_section(const std::string& name);
  /// Its graph is null in an eager pass, and in a broken capture. It counts the nodes.
  record::Position position() const;

 private:
  /// What must not depend on which arms have run, so each arm and segment starts its own.
  struct Scope {
    std::uint64_t id = 0;
    Random random;
    std::uint64_t sequences = 0;
    std::uint64_t parts = 0;
    bool repeats = false;
  };

  /// A scope within the current one, for the next arm or segment.
  Scope next_scope(bool repeats);
  static std::uint32_t part_of(const Scope& scope) {
    return static_cast<std::uint32_t>(scope.id) | 1U;
  }
  void require_whole_arms() const;
  void run_arm(const Frame::Arm& arm, Scope scope, cudaStream_t stream);
  bool read_condition(const Tensor<std::int32_t>& condition);
  void send_condition(cudaGraphConditionalHandle handle, const Tensor<std::int32_t>& condition);

  StepSetup& setup_;
  const Key& key_;
  Body& body_;
  record::Annotations& annotations_;
  Frame frame_;
  Scope scope_;
  OnBreak on_break_;
  std::optional<record::Part> segment_;
  bool skipped_ = false;
  int unfinished_arms_ = 0;
  Pass* outer_;  // A Break may run a step of another Context.
};

}  // namespace stepgraph::detail
