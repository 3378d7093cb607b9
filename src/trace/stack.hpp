// Call stacks, and which of their frames are the user's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace stepgraph::trace {

/// A native frame starts with only `module` and `offset`; a Symbolizer adds what it can.
struct StackFrame {
  std::string function;
  std::string file;
  std::uint32_t line = 0;
  std::string module;        ///< The ELF file's path. Empty for a Python frame.
  std::uint64_t offset = 0;  ///< The return address, as that file numbers it.
  bool python = false;
};
using FramePtr = std::shared_ptr<const StackFrame>;

/// An immutable call stack, innermost frame first.
class Stack {
 public:
  explicit Stack(std::vector<FramePtr> frames);

  const std::vector<FramePtr>& frames() const { return frames_; }
  /// Indices of the frames that are neither a library's nor generated.
  const std::vector<std::size_t>& user_frames() const { return user_frames_; }
  /// The innermost user frame, else the innermost frame, else null.
  const StackFrame* lead() const;
  bool has_python() const { return has_python_; }
  /// Whether the call was made by an installed library, other than CUDA's runtime and stepgraph.
  bool is_inside_library() const;
  /// Whether PyTorch's C++ core, cuBLAS, cuDNN or NCCL made it, and not the code that uses them.
  bool is_inside_framework() const { return is_inside_framework_; }
  bool is_in_backward() const { return is_in_backward_; }
  /// The innermost Python frame if it is a library's, else null.
  const StackFrame* library_frame() const { return library_frame_; }
  /// PyTorch's operator or gradient node, such as `aten::addmm`. Empty without one.
  std::string operator_name() const;
  /// Whether a frame's file holds this text.
  bool passes_file(std::string_view part) const;

  /// A fingerprint of all Python frames that are libraries'.
  std::uint64_t library_path() const { return library_path_; }
  /// One of the neighborhood and the library's frame, which is the place that a report shows.
  std::uint64_t origin() const { return origin_; }
  /// Fingerprints of the innermost user frame, of the innermost three, and of all of them.
  std::uint64_t site() const { return site_; }
  std::uint64_t neighborhood() const { return neighborhood_; }
  std::uint64_t path() const { return path_; }

 private:
  std::vector<FramePtr> frames_;
  std::vector<std::size_t> user_frames_;
  bool has_python_ = false;
  bool is_inside_framework_ = false;
  bool is_in_backward_ = false;
  const StackFrame* library_frame_ = nullptr;
  std::uint64_t library_path_ = 0;
  std::uint64_t origin_ = 0;
  std::uint64_t site_ = 0;
  std::uint64_t neighborhood_ = 0;
  std::uint64_t path_ = 0;
};
using StackPtr = std::shared_ptr<const Stack>;

/// A shared stack with no frames.
const StackPtr& empty_stack();

/// Of its file and line, or else of its module and offset.
std::uint64_t fingerprint(const StackFrame& frame);

/// The part of `path` after its last slash.
std::string_view base_name(std::string_view path);

}  // namespace stepgraph::trace
