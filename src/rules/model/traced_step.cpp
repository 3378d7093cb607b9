#include "rules/model/traced_step.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "rules/thresholds.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;

/// An eager step does not say which of its streams a capture would begin on. Of the streams that
/// were not forked from another, the one with the most signs of it is taken.
std::uint64_t choose_stream(const TracedStep& step, const CudaState& cuda_state) {
  const auto counts = [&](const Call& call) { return call.thread == step.begin.thread; };
  const bool has_own_work = std::ranges::any_of(
      step.calls, [&](const Call& call) { return call.is_operation() && counts(call); });
  std::map<std::uint64_t, std::uint64_t> root_of_stream;
  std::map<std::uint64_t, std::uint64_t> root_of_event;
  std::vector<std::uint64_t> roots;  // One for each operation.
  bool follows_current_stream = cuda_state.has_blocks();
  for (const Call& call : step.calls) {
    if (call.kind == Kind::event_wait && root_of_event.contains(call.handle)) {
      root_of_stream.try_emplace(call.stream, root_of_event[call.handle]);
    } else if (call.kind == Kind::event_record || call.is_operation()) {
      const auto root = root_of_stream.try_emplace(call.stream, call.stream).first->second;
      if (call.kind == Kind::event_record) root_of_event[call.handle] = root;
      if (call.is_operation() && (counts(call) || !has_own_work)) roots.push_back(root);
      follows_current_stream |= call.stack->has_python();
    }
  }
  // Frameworks run on the legacy stream until a capture moves them. Plain code stays where it is.
  const auto is_legacy = [](std::uint64_t stream) { return stream == trace::legacy_stream; };
  if (!follows_current_stream && !std::ranges::all_of(roots, is_legacy)) {
    std::erase_if(roots, is_legacy);
  }
  if (roots.empty()) return trace::no_stream;

  std::map<std::uint64_t, double> votes;
  for (const std::uint64_t root : roots)
    votes[root] += threshold::vote_for_work / static_cast<double>(roots.size());
  votes[roots.front()] += threshold::vote_for_first;
  votes[roots.back()] += threshold::vote_for_last;
  votes[std::ranges::min(roots, {}, [&](auto root) { return cuda_state.stream_born(root); })] +=
      threshold::vote_for_oldest;
  return std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
}

/// For each stream, the index of its last operation that is known to come before.
using Clock = std::map<std::uint64_t, std::size_t>;

void merge(Clock& into, const Clock& from) {
  for (const auto& [stream, index] : from) into[stream] = std::max(into[stream], index);
}

}  // namespace

void follow_streams(TracedStep& step, const CudaState& cuda_state) {
  if (step.stream == trace::no_stream) step.stream = choose_stream(step, cuda_state);
  std::map<std::uint64_t, Clock> streams{{step.stream, {}}};
  std::map<std::uint64_t, Clock> events;
  std::set<std::uint32_t> threads{step.begin.thread};
  Clock joined;
  for (std::size_t i = 0; i < step.calls.size(); ++i) {
    Call& call = step.calls[i];
    const bool links = !call.has(trace::flag::external);
    call.event_inside = !call.is_operation() && events.contains(call.handle);
    if (call.kind == Kind::event_wait && call.event_inside && links) {
      merge(streams[call.stream], events[call.handle]);
    }
    // A capture within a capture fills the body of a conditional node.
    if (call.kind == Kind::capture_begin) streams.try_emplace(call.stream);
    const auto stream = streams.find(call.stream);
    call.inside = call.stream != trace::no_stream && stream != streams.end();
    if (call.kind == Kind::event_record) {
      events.erase(call.handle);
      if (call.inside && links) events[call.handle] = stream->second;
    }
    if (!call.inside) continue;
    if (call.kind == Kind::capture_end) merge(joined, stream->second);
    if (call.is_operation()) {
      stream->second[call.stream] = i + 1;
      threads.insert(call.thread);
    }
  }
  merge(joined, streams[step.stream]);
  for (std::size_t i = 0; i < step.calls.size(); ++i) {
    Call& call = step.calls[i];
    call.own_thread = threads.contains(call.thread);
    call.unjoined = call.inside && call.is_operation() && joined[call.stream] <= i;
  }
}

void set_closures_apart(TracedStep& step) {
  bool in_closure = false;
  for (Call& call : step.calls | std::views::reverse) {
    in_closure = call.in_optimizer && (in_closure || call.stack->is_in_backward());
    if (in_closure) call.in_optimizer = false;
  }
}

bool TracedStep::is_broken_by(const Call& call, bool restricted) const {
  if (was_refused(call)) return true;
  if (captured() && !failed) return false;
  const bool relaxed =
      call.relaxed || (captured() && begin.value == std::uint64_t(trace::CaptureMode::relaxed));
  return !(restricted && relaxed);
}

std::string TracedStep::breakage() const {
  return captured() ? "CUDA forbids this during a capture, and the capture is lost"
                    : "CUDA forbids this during a capture, so a capture would fail here";
}

std::string describe(const trace::Event& call) {
  switch (call.kind) {
    case Kind::kernel: return trace::display_name(*call.kernel);
    case Kind::copy: return fmt::format("a copy of {} bytes", call.bytes);
    case Kind::memset: return fmt::format("a memset of {} bytes", call.bytes);
    case Kind::host_function: return "a host function";
    case Kind::graph_launch: return "a graph launch";
    default: return call.text.substr(0, call.text.find('_'));  // Without a suffix such as _v2.
  }
}

bool is_awaited_download(const TracedStep& step, const Call& call) {
  return call.kind == Kind::copy && call.memory != trace::Memory::device && !step.captured() &&
         call.thread != step.begin.thread && call.unjoined && call.stack->has_python();
}

bool is_completion_callback(const TracedStep& step, const Call& call) {
  return call.kind == Kind::host_function && !step.captured() && (call.unjoined || !call.inside) &&
         call.stack->has_python();
}

bool is_from_allocator(const trace::Event& call) {
  return std::ranges::any_of(call.stack->frames(), [](const trace::FramePtr& frame) {
    return (frame->function.starts_with("c10::") || frame->function.starts_with("at::")) &&
           frame->function.find("Allocator") != std::string::npos;
  });
}

}  // namespace stepgraph::rules
