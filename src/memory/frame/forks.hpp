#pragma once

#include <vector>

#include "memory/device.hpp"

namespace stepgraph::detail {

/// The streams of one body: the one that its Frame is on, and the forks that it has opened.
class Forks {
 public:
  /// With `are_inline`, a fork's work goes to the stream that it was opened on.
  Forks(Device& device, bool are_inline)
      : device_{device}, are_inline_{are_inline}, stream_{device.stream()} {}

  /// Where the Frame's work goes now.
  cudaStream_t stream() const { return stream_; }
  /// Whether `stream` is that one, or an open fork's.
  bool owns(cudaStream_t stream) const;

  bool is_in_arm() const { return !outer_streams_.empty(); }
  /// The stream on which to capture an arm that begins here.
  cudaStream_t arm_stream() const { return device_.side_stream(depth() + 1, 0).stream.get(); }
  void enter_arm(cudaStream_t stream);
  void leave_arm() noexcept;

  int open();
  bool is_open(int fork) const;
  cudaStream_t stream_of(int fork) const { return streams_[static_cast<std::size_t>(fork)]; }
  /// The fork must be open.
  void join(int fork);
  /// The last fork that was opened in the current arm, or outside any if there is none.
  std::optional<int> innermost() const;

 private:
  struct Open {
    int id;
    std::size_t depth;
    std::size_t side;
    cudaStream_t parent;
  };

  std::size_t depth() const { return outer_streams_.size(); }

  Device& device_;
  bool are_inline_;
  cudaStream_t stream_;
  std::vector<cudaStream_t> outer_streams_;
  std::vector<Open> open_;
  std::vector<cudaStream_t> streams_;
};

}  // namespace stepgraph::detail
