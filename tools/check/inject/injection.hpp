// What the parts of the injection library share.
#pragma once

#include "record/recorder.hpp"

namespace stepgraph::check {

/// This process's recorder, which writes to the checker. Null if the process is not to be checked.
record::Recorder* recorder();

/// Starts recording the blocks that PyTorch's caching allocator hands out, if PyTorch is loaded.
void follow_torch_allocator();

}  // namespace stepgraph::check
