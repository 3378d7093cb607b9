// Redirects the calls that loaded libraries make through their import tables.
#pragma once

#include <string_view>

namespace stepgraph::check {

/// Sends calls of `symbol`, which is `original`, to `replacement`, in each loaded file whose path
/// holds `file`, other than this library. Returns whether any file had such a call.
bool redirect_imports(const char* symbol, const void* original, void* replacement,
                      std::string_view file = {});

}  // namespace stepgraph::check
