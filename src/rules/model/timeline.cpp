#include "rules/model/timeline.hpp"

#include <algorithm>

namespace stepgraph::rules {

using trace::Kind;

bool Timeline::has(const Clock& clock, Mark work) {
  const auto found = clock.find(work.stream);
  return work.number == 0 || (found != clock.end() && found->second >= work.number);
}

void Timeline::merge(Clock& into, const Clock& from) {
  for (const auto& [stream, number] : from) into[stream] = std::max(into[stream], number);
}

void Timeline::merge_all(Clock& into) const {
  for (const auto& [stream, clock] : streams_) merge(into, clock);
}

void Timeline::merge_event(Clock& into, std::uint64_t event) const {
  const auto found = events_.find(event);
  // A graph's node may have recorded it, at any replay.
  found == events_.end() ? merge_all(into) : merge(into, found->second);
}

/// The legacy stream and the blocking streams wait for each other with no call.
Timeline::Clock& Timeline::clock_of(std::uint64_t stream, const CudaState& cuda_state) {
  const auto may_block = [&](std::uint64_t other) {
    return cuda_state.stream_type(other) != trace::StreamType::non_blocking;
  };
  Clock& clock = streams_[stream];
  if (stream == trace::legacy_stream) {
    for (const auto& [other, theirs] : streams_) {
      if (other != stream && may_block(other)) merge(clock, theirs);
    }
  } else if (const auto legacy = streams_.find(trace::legacy_stream);
             legacy != streams_.end() && may_block(stream)) {
    merge(clock, legacy->second);
  }
  return clock;
}

void Timeline::apply(const trace::Event& event, std::uint64_t number, const CudaState& cuda_state) {
  if (event.result != 0) return;
  if (event.is_operation()) {
    Clock& clock = clock_of(event.stream, cuda_state);
    clock[event.stream] = number;
    const bool is_download = event.kind == Kind::copy && event.memory != trace::Memory::device;
    if (is_download &&
        (event.has(trace::flag::blocking) || event.memory == trace::Memory::pageable))
      merge(host_, clock);
  } else if (event.kind == Kind::event_record && event.has(trace::flag::external)) {
    events_.erase(event.handle);
  } else if (event.kind == Kind::event_record) {
    events_[event.handle] = clock_of(event.stream, cuda_state);
  } else if (event.kind == Kind::event_wait) {
    merge_event(clock_of(event.stream, cuda_state), event.handle);
  } else if (event.kind == Kind::synchronize || event.kind == Kind::query) {
    if (event.handle != 0) {
      merge_event(host_, event.handle);
    } else if (event.stream == trace::no_stream) {
      merge_all(host_);
    } else {
      merge(host_, clock_of(event.stream, cuda_state));
    }
  }
}

bool Timeline::comes_after(std::uint64_t stream, Mark work) const {
  const auto found = streams_.find(stream);
  return is_done(work) || (found != streams_.end() && has(found->second, work));
}

}  // namespace stepgraph::rules
