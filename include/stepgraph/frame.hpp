// What a step's body works with.
#pragma once

#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <string>

#include "stepgraph/break.hpp"
#include "stepgraph/key.hpp"
#include "stepgraph/queue.hpp"
#include "stepgraph/random.hpp"

namespace stepgraph {

namespace detail {
struct BodyCall;
}  // namespace detail

/// A side stream that starts after the Frame's work so far. The Frame's later work runs beside it
/// until `join()`, which the destructor and the end of the body also call. Memory that is freed
/// while a fork is open is not reused until every fork has been joined.
class Fork final : public Queue {
 public:
  Fork(Fork&&) noexcept = default;
  ~Fork() override;

  /// Makes the Frame's later work wait for the fork's, with no wait on the host. After that the
  /// fork takes no more work, and throws UsageError if it is given any. Joining again does nothing.
  void join();

 private:
  friend class Frame;

  Fork(std::shared_ptr<detail::BodyRun> run, int index);
  AnyTensor allocate(DType dtype, const Shape& shape, const Label& label) override;
  void require_open() const override;

  std::shared_ptr<detail::BodyRun> run_;
  int index_;
};

/// The queue of one iteration, which a Step passes to its body and which is valid only in that
/// call. Its tensors are temporaries: each is freed, in stream order, when its last handle goes or
/// the body ends, and using one after the body throws.
class Frame final : public Queue {
 public:
  /// One side of a branch, or the body of a loop. It queues its work on this Frame, and cannot hold
  /// an Output, a Break or a collective. See docs/branches.md.
  using Arm = std::function<void()>;

  /// In device memory: the number of iterations of this step that ran before this one.
  const Tensor<std::int64_t>& iteration() const noexcept { return iteration_; }
  /// The variant that is being run. Take shapes from here, because an audit may call the body for
  /// any variant at any time.
  const Key& key() const;

  /// A new sequence at each call, with new numbers at each iteration and the same in every mode.
  /// It throws inside `run_while`, where every pass would draw the same numbers.
  Random random();

  /// Opens a side stream. Keep the result, since destroying it joins it.
  [[nodiscard]] Fork fork();

  /// Copies a contiguous host range into a tensor of the same size, in stream order, with no wait.
  /// The elements are free to change on return. It is for the modes in which the body runs at every
  /// iteration: in replay mode it is a `host-buffer` hazard, so use an Input there.
  template <class T, class Range>
  void upload(const Tensor<T>& to, const Range& from) {
    const T* elements = std::data(from);
    upload_bytes(to, elements, std::size(from));
  }

  /// Records `event` here in every iteration, so that the host can wait for it or time it. A plain
  /// cudaEventRecord leaves nothing in a graph. The event must outlive the Step's graphs.
  void record(cudaEvent_t event);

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
  friend struct detail::BodyCall;

  Frame(detail::BodyRun& run, detail::BodyCall& call);
  AnyTensor allocate(DType dtype, const Shape& shape, const Label& label) override;
  void upload_bytes(const AnyTensor& to, const void* from, std::size_t count);
  void run_branch(const Tensor<std::int32_t>& condition, const Arm& then, const Arm& otherwise,
                  bool loops);

  detail::BodyCall* call_;
  Tensor<std::int64_t> iteration_;
};

}  // namespace stepgraph
