#include "rules/model/position.hpp"

#include <algorithm>

namespace stepgraph::rules {

Position position_of(const trace::Event& call) {
  const trace::Stack& stack = *call.stack;
  Position position;
  if (stack.has_python()) {
    for (const trace::FramePtr& frame : stack.frames()) {
      if (frame->python) position.push_back(frame.get());
    }
  } else {
    for (const std::size_t index : stack.user_frames())
      position.push_back(stack.frames()[index].get());
  }
  std::ranges::reverse(position);
  return position;
}

Relation relate(const Position& first, const Position& second) {
  Relation relation;
  for (; relation.shared < std::min(first.size(), second.size()); ++relation.shared) {
    const trace::StackFrame& a = *first[relation.shared];
    const trace::StackFrame& b = *second[relation.shared];
    if (&a == &b) continue;
    if (a.function != b.function || a.file != b.file || a.line == 0) break;
    if (a.line == b.line) continue;
    relation.order = b.line > a.line ? 1 : -1;
    break;
  }
  return relation;
}

}  // namespace stepgraph::rules
