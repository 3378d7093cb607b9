// Files that are given as training data by mistake. Both checks throw std::runtime_error, with what
// the file is and what to do about it.
#pragma once

#include <filesystem>
#include <string_view>

namespace train {

/// Knows a file by its first bytes. If it `may_be_ids`, signatures that common ids spell are left
/// out.
void require_no_signature(std::string_view bytes, bool may_be_ids);

/// For a file with no signature, once it is UTF-8: refuses binary data, and a list of shards,
/// whose names would be from the file's `folder`.
void require_plain_text(std::string_view text, const std::filesystem::path& folder);

}  // namespace train
