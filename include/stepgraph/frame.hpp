// What a step's body works with.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>

#include "stepgraph/break.hpp"
#include "stepgraph/key.hpp"
#include "stepgraph/queue.hpp"
#include "stepgraph/random.hpp"

namespace stepgraph {

namespace detail {
class Body;
class Pass;
}  // namespace detail

/// A side stream that starts after the Frame's work so far. The Frame's later work runs beside it
/// until `join()`, which the destructor and the end of the body also call. Memory that is freed
/// while a fork is open is not reused until every fork has been joined.
class Fork final : public Queue {
 public:
  Fork(Fork&&) noexcept = default;
  ~Fork() override;

  void join();

 private:
  friend class Frame;

  Fork(std::shared_ptr<detail::Body> body, int index);
  AnyTensor allocate(DType dtype, const Shape& shape, const Label& label) override;
  void require_open() const override;

  std::shared_ptr<detail::Body> body_;
  int index_;
};

/// The queue of one iteration. Its tensors are temporaries: each is freed, in stream order, when
/// its last handle goes or the body ends, and using one after the body throws.
class Frame final : public Queue {
 public:
  using Arm = std::function<void()>;

  /// In device memory: the number of iterations of this step that ran before this one.
  const Tensor<std::int64_t>& iteration() const noexcept { return iteration_; }
  /// The variant that is being run. Take shapes from here, because an audit may call the body for
  /// any variant at any time.
  const Key& key() const;

  /// A new sequence at each call, with new numbers at each iteration and the same in every mode.
  /// It throws inside `run_while`, where every pass would draw the same numbers.
  Random random();

  [[nodiscard]] Fork fork();

  /// Runs `then` if the one element of `condition` is not 0 on the device, and else `otherwise`.
  /// A capture calls both. Inside them `stream()` is another stream, so ask for it again.
  void run_if(const Tensor<std::int32_t>& condition, const Arm& then, const Arm& otherwise = {});
  /// Runs `body` for as long as `condition`, which it must update, is not 0 on the device.
  void run_while(const Tensor<std::int32_t>& condition, const Arm& body);

  /// Ends a graph segment, and has `part` run here in every iteration. Forks are joined first. If
  /// it skips the rest of an eager iteration, the body is left by an exception: let that pass.
  void run_eagerly(const Break& part, std::initializer_list<AnyTensor> tensors = {});

  /// Names the work that follows, for DeadlineError and `Step::profile()`. If the Context has a
  /// deadline it costs one small kernel, across which nothing is reordered; otherwise nothing.
  void section(const std::string& name);

 private:
  friend class detail::Pass;

  Frame(detail::Pass& pass, const Tensor<std::int64_t>& state);
  AnyTensor allocate(DType dtype, const Shape& shape, const Label& label) override;

  detail::Pass* pass_;
  Tensor<std::int64_t> iteration_;
};

}  // namespace stepgraph
