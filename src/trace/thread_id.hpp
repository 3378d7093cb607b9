#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace stepgraph::trace {

/// The kernel's number for the calling thread. glibc has `gettid` only from 2.30 on.
inline std::uint32_t thread_id() { return static_cast<std::uint32_t>(syscall(SYS_gettid)); }

}  // namespace stepgraph::trace
