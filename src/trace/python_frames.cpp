#include "trace/python_frames.hpp"

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>
#include <utf8.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>
#include <string_view>

#include "trace/hash.hpp"

namespace stepgraph::trace {

/// Byte offsets into the interpreter's structs on 64-bit Linux. -1: the version has no such member.
struct PythonFrames::Layout {
  std::string_view version;
  int thread_frame;  // PyThreadState: the innermost frame, or the _PyCFrame that points to it.
  int cframe_frame;
  int frame_code;
  int frame_previous;
  int frame_instruction;  // A pointer into the bytecode, or in 3.10 an index.
  int frame_owner;
  int code_file;  // The function's name follows it.
  int code_bytecode;
  int ascii_text;  // Where the characters of a compact ASCII string start.
  int wide_text;
};

namespace {

constexpr std::array<PythonFrames::Layout, 6> layouts{{
    {"3.10.", 24, -1, 32, 24, 96, -1, 104, -1, 48, 72},
    {"3.11.", 56, 8, 32, 48, 56, 69, 112, 184, 48, 72},
    {"3.12.", 56, 0, 0, 8, 56, 70, 112, 192, 40, 56},
    {"3.13.", 72, -1, 0, 8, 56, 70, 112, 200, 40, 56},
    {"3.14.", 72, -1, 0, 8, 56, 74, 112, 208, 40, 56},
    {"3.15.", 72, -1, 0, 8, 56, 74, 112, 208, 40, 56},
}};

template <class T>
T peek(std::uintptr_t address) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
  return value;
}

/// Gives 0 where reading directly would fault.
std::uintptr_t peek_carefully(std::uintptr_t address) {
  std::uintptr_t value = 0;
  const iovec to{&value, sizeof value};
  const iovec from{reinterpret_cast<void*>(address), sizeof value};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == sizeof value ? value : 0;
}

template <class Read>
void walk(const PythonFrames::Layout& layout, std::uintptr_t thread, Read read,
          std::vector<PythonPlace>& places) {
  constexpr int deepest = 256;
  constexpr unsigned first_shim_owner = 3;  // Entry frames, which have no Python code.
  std::uintptr_t frame = read(thread + layout.thread_frame);
  if (frame != 0 && layout.cframe_frame >= 0) frame = read(frame + layout.cframe_frame);
  for (int depth = 0; frame != 0 && depth < deepest;
       ++depth, frame = read(frame + layout.frame_previous)) {
    if (layout.frame_owner >= 0) {
      const std::uintptr_t word = read(frame + (layout.frame_owner & ~7));
      if (((word >> (8 * (layout.frame_owner & 7))) & 0xff) >= first_shim_owner) continue;
    }
    const std::uintptr_t code = read(frame + layout.frame_code) & ~std::uintptr_t{3};  // Tag bits.
    if (code == 0) return;
    const std::uintptr_t instruction = read(frame + layout.frame_instruction);
    const int offset = layout.code_bytecode < 0
                           ? 2 * static_cast<int>(instruction)
                           : static_cast<int>(instruction - code - layout.code_bytecode);
    const auto identity =
        hash_mix(read(code + layout.code_file), read(code + layout.code_file + 8));
    places.push_back({code, identity, offset});
  }
}

/// PyUnicode_AsUTF8 may allocate, which needs the lock.
std::string text_of(const PythonFrames::Layout& layout, std::uintptr_t string) {
  const auto length = std::min<std::size_t>(peek<std::size_t>(string + 16), 4096);
  const auto state = peek<std::uint32_t>(string + 32);
  const std::uint32_t width = (state >> 2) & 7;
  const bool compact = (state & 32) != 0;
  const bool ascii = (state & 64) != 0;
  if (!compact || width > 4) return "<unknown>";
  const std::uintptr_t first = string + (ascii ? layout.ascii_text : layout.wide_text);
  std::string text;
  for (std::size_t i = 0; i < length; ++i) {
    std::uint32_t point = 0;
    std::memcpy(&point, reinterpret_cast<const void*>(first + i * width), width);
    utf8::unchecked::append(point, std::back_inserter(text));
  }
  return text;
}

template <class Function>
bool find(const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  return function != nullptr;
}

}  // namespace

PythonFrames::PythonFrames() {
  const char* (*get_version)() = nullptr;
  if (!find("Py_GetVersion", get_version) || !find("PyCode_Addr2Line", line_at_) ||
      !find("PyGILState_GetThisThreadState", thread_state_) ||
      !find("Py_IsInitialized", is_initialized_)) {
    return;
  }
  const std::string_view version = get_version();
  const bool is_free_threaded = version.find("free-threading") != version.npos;
  for (const Layout& layout : layouts) {
    if (version.starts_with(layout.version) && !is_free_threaded) layout_ = &layout;
  }
  if (!layout_) unknown_version_ = version.substr(0, version.find(" ("));
}

const void* PythonFrames::interpreter() const {
  return layout_ ? reinterpret_cast<const void*>(line_at_) : nullptr;
}

std::uintptr_t PythonFrames::this_thread() const {
  if (!layout_ || !is_initialized_()) return 0;
  return reinterpret_cast<std::uintptr_t>(thread_state_());
}

void PythonFrames::read_own(std::uintptr_t thread, std::vector<PythonPlace>& places) const {
  walk(*layout_, thread, peek<std::uintptr_t>, places);
}

std::vector<PythonPlace> PythonFrames::read_other(std::uintptr_t thread) const {
  if (!is_initialized_()) return {};
  std::vector<PythonPlace> first;
  std::vector<PythonPlace> second;
  walk(*layout_, thread, peek_carefully, first);
  walk(*layout_, thread, peek_carefully, second);
  const auto string_type = reinterpret_cast<std::uintptr_t>(dlsym(RTLD_DEFAULT, "PyUnicode_Type"));
  const bool sound = std::ranges::all_of(first, [&](const PythonPlace& place) {
    return peek_carefully(peek_carefully(place.code + layout_->code_file) + 8) == string_type;
  });
  if (!sound || first != second) first.clear();
  return first;
}

StackFrame PythonFrames::describe(const PythonPlace& place) const {
  StackFrame frame;
  frame.python = true;
  frame.file = text_of(*layout_, peek<std::uintptr_t>(place.code + layout_->code_file));
  frame.function = text_of(*layout_, peek<std::uintptr_t>(place.code + layout_->code_file + 8));
  frame.line = std::max(0, line_at_(reinterpret_cast<void*>(place.code), place.byte_offset));
  return frame;
}

}  // namespace stepgraph::trace
