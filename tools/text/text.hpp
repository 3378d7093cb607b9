// Text as editors and shells hand it over, for the checker and the trainer.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stepgraph::text {

bool is_utf16(std::string_view bytes);

/// UTF-8 with no byte-order mark, and LF for CRLF. Other encodings pass through. Throws
/// std::runtime_error for broken UTF-16, and for UTF-32.
std::string normalized(std::string_view bytes);

/// Ranks between commas or white space. Throws std::runtime_error for anything else, or for none.
std::vector<int> parse_ranks(std::string_view list);

}  // namespace stepgraph::text
