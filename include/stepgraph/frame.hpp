// What a step's body works with.
#pragma once

#include <memory>

#include "stepgraph/queue.hpp"
#include "stepgraph/random.hpp"

namespace stepgraph {

namespace detail {
class Body;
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
  /// In device memory: the number of iterations of this step that ran before this one.
  const Tensor<std::int64_t>& iteration() const noexcept { return iteration_; }

  /// A new sequence at each call, with new numbers at each iteration and the same in every mode.
  Random random() { return random_.split(sequences_++); }

  [[nodiscard]] Fork fork();

 private:
  friend struct FrameInternals;

  Frame(std::shared_ptr<detail::Body> body, const Tensor<std::int64_t>& state);
  AnyTensor allocate(DType dtype, const Shape& shape, const Label& label) override;

  std::shared_ptr<detail::Body> body_;
  Tensor<std::int64_t> iteration_;
  Random random_;
  std::uint64_t sequences_ = 0;
};

}  // namespace stepgraph
