#include "trace/stack.hpp"

#include <algorithm>
#include <initializer_list>

#include "trace/hash.hpp"

namespace stepgraph::trace {
namespace {

using Words = std::initializer_list<std::string_view>;

bool contains_any(std::string_view text, Words words) {
  return std::ranges::any_of(words, [&](auto word) { return text.find(word) != text.npos; });
}

bool starts_with_any(std::string_view text, Words words) {
  return std::ranges::any_of(words, [&](auto word) { return text.starts_with(word); });
}

bool is_launch_stub(const StackFrame& frame) {
  return contains_any(frame.function, {"__device_stub_"});
}

/// nvcc gives each kernel a host function of the same name, whose line is the definition's. An
/// optimiser may have removed its frame, and then the stub's caller is the user's code.
bool wraps_kernel(const StackFrame& frame, const StackFrame& callee) {
  if (!is_launch_stub(callee)) return false;
  std::string_view name = std::string_view{frame.function}.substr(0, frame.function.find('<'));
  name.remove_prefix(name.rfind(':') + 1);
  name = name.substr(0, name.find('('));
  name.remove_prefix(name.rfind(' ') + 1);
  return frame.function.empty() || (!name.empty() && contains_any(callee.function, {name}));
}

bool is_installed_library(std::string_view module) {
  const std::string_view name = base_name(module);
  if (name.find(".so") == name.npos) return name.empty() || name.starts_with("python");
  return starts_with_any(module,
                         {"/usr/lib", "/usr/local/lib", "/usr/local/cuda", "/lib/", "/lib64/"}) ||
         contains_any(module, {"/site-packages/", "/dist-packages/", "/lib-dynload/",
                               "/torchinductor_", "/.triton/"}) ||
         starts_with_any(
             name, {"libcuda", "libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver",
                    "libcusparse", "libcutensor", "libnv", "libnccl", "libstepgraph", "libtorch",
                    "libc10", "libstdc++", "libpython", "libffi", "__triton"});
}

bool is_library(const StackFrame& frame) {
  if (frame.python) {
    return frame.file.starts_with('<') ||
           contains_any(frame.file, {"/site-packages/", "/dist-packages/", "/lib/python3",
                                     "/lib64/python3", "/torchinductor_", "/.triton/"});
  }
  if (is_installed_library(frame.module) || is_launch_stub(frame) ||
      starts_with_any(frame.function, {"stepgraph::", "std::"})) {
    return true;
  }
  // The CUDA runtime is usually linked statically, so its frames lie in the user's own module.
  if (frame.file.empty()) {
    return starts_with_any(frame.function, {"cuda", "__cuda", "libcudart_", "_start"});
  }
  return contains_any(
      frame.file, {"/usr/include/", "/usr/local/cuda", "/include/c++/", "/include/cccl/",
                   "/include/cub/", "/include/thrust/", "/include/crt/", "/include/cuda_runtime",
                   "/site-packages/", "/include/stepgraph/", ".cudafe1."});
}

}  // namespace

std::uint64_t fingerprint(const StackFrame& frame) {
  return frame.file.empty() ? hash_mix(hash_bytes(base_name(frame.module)), frame.offset)
                            : hash_mix(hash_bytes(frame.file), frame.line);
}

Stack::Stack(std::vector<FramePtr> frames) : frames_{std::move(frames)} {
  has_python_ = std::ranges::any_of(frames_, &StackFrame::python);
  for (std::size_t i = 0; i < frames_.size(); ++i) {
    const StackFrame& frame = *frames_[i];
    const bool is_wrapper = i > 0 && wraps_kernel(frame, *frames_[i - 1]);
    // Below Python, native code without a source line is a compiled extension or a JIT's launcher.
    const bool is_extension = has_python_ && !frame.python && frame.file.empty();
    if (!is_wrapper && !is_extension && !is_library(frame)) user_frames_.push_back(i);
    is_inside_framework_ |= starts_with_any(
        base_name(frame.module), {"libtorch_c", "libc10", "libcublas", "libcudnn", "libnccl"});
    is_in_backward_ |= frame.function == "_engine_run_backward" ||
                       frame.function.starts_with("torch::autograd::Engine::");
    if (!frame.python || frame.file.starts_with('<') || !is_library(frame)) continue;
    library_path_ = hash_mix(library_path_, fingerprint(frame));
    const bool only_passes_on =
        contains_any(frame.file, {"/torch/_ops.py", "/torch/autograd/profiler.py"});
    if (!library_frame_ && user_frames_.empty() && !only_passes_on) library_frame_ = &frame;
  }
  for (std::size_t depth = 0; depth < user_frames_.size(); ++depth) {
    path_ = hash_mix(path_, fingerprint(*frames_[user_frames_[depth]]));
    if (depth == 0) site_ = path_;
    if (depth < 3) neighborhood_ = path_;
  }
  if (user_frames_.empty()) {
    for (const FramePtr& frame : frames_) path_ = hash_mix(path_, fingerprint(*frame));
    site_ = neighborhood_ = path_;
  }
  origin_ = library_frame_ ? hash_mix(neighborhood_, fingerprint(*library_frame_)) : neighborhood_;
}

std::string Stack::operator_name() const {
  std::string name;
  for (const FramePtr& frame : frames_) {
    for (const auto& [prefix, shown] :
         {std::pair<std::string_view, const char*>{"at::_ops::", "aten::"},
          {"torch::autograd::generated::", ""}}) {
      if (!frame->function.starts_with(prefix)) continue;
      const std::string rest = frame->function.substr(prefix.size());
      name = shown + rest.substr(0, rest.find("::"));
    }
  }
  return name;
}

bool Stack::passes_file(std::string_view part) const {
  return std::ranges::any_of(
      frames_, [&](const FramePtr& frame) { return contains_any(frame->file, {part}); });
}

const StackFrame* Stack::lead() const {
  if (!user_frames_.empty()) return frames_[user_frames_.front()].get();
  const auto python = std::ranges::find_if(frames_, &StackFrame::python);
  if (python != frames_.end()) return python->get();
  return frames_.empty() ? nullptr : frames_.front().get();
}

bool Stack::is_inside_library() const {
  const std::size_t lead = user_frames_.empty() ? frames_.size() : user_frames_.front();
  return has_python_ ||
         std::any_of(frames_.begin(), frames_.begin() + lead, [](const FramePtr& frame) {
           return is_installed_library(frame->module) &&
                  !starts_with_any(base_name(frame->module),
                                   {"libcuda", "libcupti", "libstepgraph", "libstdc++", "libc."});
         });
}

const StackPtr& empty_stack() {
  // Never destroyed: CUDA calls are still recorded while static objects are torn down.
  static const auto* const empty = new StackPtr{std::make_shared<Stack>(std::vector<FramePtr>{})};
  return *empty;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace stepgraph::trace
