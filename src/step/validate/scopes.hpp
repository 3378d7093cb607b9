// The library's side of `Allow` and `forbid_sync`.
#pragma once

#include <cstdint>

namespace stepgraph::detail {

/// The rules that an Allow of this thread waives now, as `rules::bit` numbers them.
std::uint32_t waived_rules();

/// Inside `forbid_sync`, throws HazardError if this thread has waited for the device since the
/// last call. Outside, it does nothing.
void check_forbidden_sync();

}  // namespace stepgraph::detail
