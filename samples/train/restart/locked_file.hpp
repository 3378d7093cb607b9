#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "restart/descriptor.hpp"

namespace train {

/// The sole right to replace a file. It uses two fixed names beside the file, NAME.lock and
/// NAME.tmp, so kills cannot pile files up, and it clears what a killed holder left.
class LockedFile {
 public:
  /// Throws if another holds it. The file need not exist.
  explicit LockedFile(const std::string& path);
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile();

  /// Whatever happens meanwhile, the file has either its old contents or all of `pieces`.
  void replace(const std::vector<Bytes>& pieces);

 private:
  std::filesystem::path path_;
  std::string lock_path_;
  std::string draft_path_;
  std::optional<Descriptor> lock_;
};

}  // namespace train
