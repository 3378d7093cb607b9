#pragma once

#include <string_view>
#include <vector>

namespace train {

/// Cuts text where GPT-2 does before it merges bytes: into contractions, and runs of letters, of
/// numbers, of white space and of other signs. Throws unless it is UTF-8.
std::vector<std::string_view> split_words(std::string_view text);

}  // namespace train
