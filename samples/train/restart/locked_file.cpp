#include "restart/locked_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <stdexcept>

namespace train {

namespace fs = std::filesystem;

// Links are resolved so that all names of a file share one lock, and a rename keeps the link.
LockedFile::LockedFile(const std::string& path)
    : path_{fs::weakly_canonical(fs::absolute(path))},
      lock_path_{path_.string() + ".lock"},
      draft_path_{path_.string() + ".tmp"} {
  if (fs::exists(path_) && !fs::is_regular_file(path_)) {
    throw std::runtime_error{fmt::format("{}: it is not a file", path)};
  }
  // A holder removes the lock file as it leaves, and a lock on a removed file excludes nobody.
  do {
    if (!lock_.emplace(lock_path_, O_RDWR | O_CREAT).try_lock()) {
      throw std::runtime_error{fmt::format("{}: another process is writing to it", path)};
    }
  } while (!lock_->has_its_name());
  unlink(draft_path_.c_str());
}

LockedFile::~LockedFile() { unlink(lock_path_.c_str()); }

void LockedFile::replace(const std::vector<Bytes>& pieces) {
  replace_by([&](Descriptor& draft) {
    for (const Bytes piece : pieces) draft.write(piece);
  });
}

void LockedFile::replace_by(const std::function<void(Descriptor&)>& write) {
  publish(path_, [&] {
    Descriptor draft{draft_path_, O_WRONLY | O_CREAT | O_EXCL};
    write(draft);
    draft.sync();
  });
}

void LockedFile::keep_as(const fs::path& name) {
  // A rename between two names of one file does nothing, and would leave the draft behind.
  if (std::error_code absent; fs::equivalent(path_, name, absent)) return;
  publish(name, [&] {
    if (link(path_.c_str(), draft_path_.c_str()) == 0) return;
    fs::copy_file(path_, draft_path_);
    Descriptor{draft_path_, O_RDONLY}.sync();
  });
}

void LockedFile::publish(const fs::path& name, const std::function<void()>& make_draft) {
  try {
    make_draft();
    fs::rename(draft_path_, name);
  } catch (const std::exception& error) {
    unlink(draft_path_.c_str());
    throw std::runtime_error{fmt::format("{}; {} is unchanged", error.what(), name.string())};
  }
  Descriptor{path_.parent_path(), O_RDONLY | O_DIRECTORY}.sync();
}

}  // namespace train
