#pragma once

#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "memory/frame/capture_log.hpp"
#include "memory/frame/origins.hpp"
#include "stepgraph/queue.hpp"

namespace stepgraph::detail {

/// Notes what the nodes of a capture read and write, as far as launches and calls have said.
/// Whenever it is in doubt, it leaves a node out, which makes that node keep its place.
class Declarations {
 public:
  Declarations(CaptureNotes& notes, bool collects_origins);

  /// An operation within another counts as part of the outer one.
  void begin(cudaStream_t stream, Operation kind, Source source) noexcept;
  void end() noexcept;

  /// These describe the operation that has begun, and do nothing between operations.
  /// `owner` is null for a bare range.
  void touch(const void* address, std::size_t bytes, Access access, const Storage* owner);
  void allow_early_start(const void* kernel);
  /// For work that must keep its place whatever memory it uses, such as a collective.
  void withdraw() { is_declared_ = false; }

 private:
  struct Listed {
    plan::Touch touch;
    int depth;
  };

  /// Empty unless they are one chain, from where the stream was to where it is.
  cuda::Nodes added_nodes() const;
  void claim_nodes(bool is_declared);

  CaptureNotes& notes_;
  std::optional<Origins> origins_;
  std::thread::id thread_;
  std::unordered_map<const void*, bool> kernels_that_wait_;
  int depth_ = 0;
  bool is_declared_ = false;
  bool has_frontier_ = false;
  Operation kind_ = Operation::undeclared;
  cudaStream_t stream_ = nullptr;
  cuda::Nodes frontier_;
  cuda::Nodes forked_;  // Other streams' nodes that already followed the frontier.
  std::vector<plan::Touch> touches_;
  bool starts_early_ = false;
  std::vector<Listed> listed_;  // By the operations that are open now.
};

}  // namespace stepgraph::detail
