// Turns modules and offsets into functions, files and lines.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "trace/event.hpp"

namespace stepgraph::trace {

/// Reads the ELF files that frames name, so it must run where the program ran. Not thread-safe.
class Symbolizer {
 public:
  Symbolizer();
  ~Symbolizer();

  /// Resolves the event's stack. If the launching module has debug info, also gives its kernel
  /// one field per struct member, which is how padding is told from data.
  void resolve(Event& event);

 private:
  struct File;

  File& file(const std::string& path);
  const std::vector<FramePtr>& resolve(const FramePtr& frame);
  KernelPtr with_members(const KernelPtr& kernel, const Stack& launch);

  std::unordered_map<std::string, std::unique_ptr<File>> files_;
  std::unordered_map<FramePtr, std::vector<FramePtr>> frames_;
  std::unordered_map<StackPtr, StackPtr> stacks_;
  std::unordered_map<KernelPtr, KernelPtr> kernels_;
};

/// False if libdw is missing, so that no frame of native code gets a file and line.
bool can_read_lines();

}  // namespace stepgraph::trace
