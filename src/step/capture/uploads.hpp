#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "record/watch.hpp"
#include "step/capture/recording.hpp"

namespace stepgraph::detail {

/// What checks see for an upload whose source is the library's staging.
trace::Event describe_upload(std::uint64_t destination, std::uint64_t bytes);

/// Makes the body's own copies from host memory act in recapture mode as they do eagerly.
///
/// An eager copy takes pageable bytes at its call, and a graph only keeps their address. So the
/// bytes are saved at the call, through CUPTI, and the node is pointed at a pinned copy of them. A
/// pinned source stays, since the device may be writing it, unless the body has changed it since
/// the call. The body is then not run again until the graph has read it.
class Uploads {
 public:
  /// Call it before a capture. Before the `first`, it cannot know that there are no uploads.
  void begin(bool first, const cuda::Waiter& waiter);
  /// Call it after the capture. A pageable upload that was not heard stays, for inspection to find.
  void stage(Recording& recording, Exchange& exchange);
  /// Ends the listening, however the capture ended, and gives CUPTI up if the body has no uploads.
  void end() noexcept;

 private:
  using Source = std::pair<std::uint64_t, std::uint64_t>;  // An address and a span.

  void hear(const Source& source);
  void stage_node(Recording& recording, std::size_t number, Exchange& exchange);

  bool has_any_ = false;
  bool has_pinned_ = false;
  bool is_stream_idle_ = false;  // So only the host can have changed a pinned source.
  std::mutex mutex_;
  bool is_listening_ = false;
  std::map<Source, std::deque<std::vector<std::byte>>> heard_;
  std::set<Source> read_in_place_;  // Those that are not worth saving.
  std::optional<record::CopyTap> tap_;
};

}  // namespace stepgraph::detail
