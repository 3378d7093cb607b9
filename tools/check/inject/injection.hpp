// What the parts of the injection library share.
#pragma once

#include "record/recorder.hpp"

namespace stepgraph::check {

/// This process's recorder, which writes to the checker. Null if the process is not to be checked.
record::Recorder* recorder();

/// These do nothing in a process that is not checked.
void add_event(trace::Event event, bool with_stack = false);
void add_text(trace::Kind kind, std::string text);

}  // namespace stepgraph::check
