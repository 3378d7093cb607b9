#pragma once

#include <filesystem>
#include <functional>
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
  /// The same, with all that `write` writes.
  void replace_by(const std::function<void(Descriptor&)>& write);
  /// Gives the present contents a second name in the same folder, just as safely. It is a hard
  /// link, or a copy where the file system has none.
  void keep_as(const std::filesystem::path& name);

 private:
  void publish(const std::filesystem::path& name, const std::function<void()>& make_draft);

  std::filesystem::path path_;
  std::string lock_path_;
  std::string draft_path_;
  std::optional<Descriptor> lock_;
};

}  // namespace train
