// Marks the steps of a PyTorch program: from where autograd begins to record, to the end of the
// optimizers' steps, and on to the ends of the loop's statements that hold those.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>

#include "rules/model/position.hpp"
#include "rules/process_checker.hpp"

namespace stepgraph::rules {

/// Holds events back until an optimizer's step shows where they belong.
class OptimizerSteps {
 public:
  /// `held` are the events before the first optimizer_begin that `checker` has not had.
  explicit OptimizerSteps(std::deque<trace::Event> held) : held_{std::move(held)} {}

  void add(const trace::Event& event, ProcessChecker& checker);
  void finish(ProcessChecker& checker);

  /// Such as `each step of AdamW, from train.py:10 in main()`.
  const std::string& description() const { return description_; }

 private:
  struct Iteration {
    trace::Event first_update;
    trace::Event last_update;
    std::set<std::uint64_t> optimizers;
    std::size_t loop = 0;  ///< The depth of the frame that holds the training loop.
  };

  void begin_iteration(const trace::Event& update, ProcessChecker& checker);
  void end_iteration(bool is_step, ProcessChecker& checker);
  std::size_t find_first_kept(std::size_t end) const;
  std::size_t find_forward(const trace::Event& update) const;
  std::vector<trace::Event> waits_before(std::size_t start, const trace::Event& update,
                                         std::size_t loop) const;
  bool has_left_loop(std::size_t start, const trace::Event& update, std::size_t loop) const;
  void pass_on(std::size_t count, ProcessChecker& checker);

  std::deque<trace::Event> held_;
  int depth_ = 0;  // Of optimizers' steps, which may call each other.
  std::optional<Iteration> iteration_;
  std::string description_;
};

}  // namespace stepgraph::rules
