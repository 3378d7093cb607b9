#pragma once

#include <string_view>
#include <vector>

namespace train {

/// Cuts text where GPT-2 does before it merges bytes: into contractions, and runs of letters, of
/// numbers, of white space and of other signs. Throws unless it is UTF-8, and for a character
/// whose kind is not known here, since a guess could give other ids than GPT-2's.
std::vector<std::string_view> split_words(std::string_view text);

}  // namespace train
