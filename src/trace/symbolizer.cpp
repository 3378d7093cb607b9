#include "trace/symbolizer.hpp"

#include "trace/debug_info.hpp"
#include "trace/elf_symbols.hpp"

namespace stepgraph::trace {

struct Symbolizer::File {
  explicit File(const std::string& path) : symbols{path}, debug{path} {}

  ElfSymbols symbols;
  DebugInfo debug;
};

bool can_read_lines() { return libdw() != nullptr; }

Symbolizer::Symbolizer() = default;
Symbolizer::~Symbolizer() = default;

Symbolizer::File& Symbolizer::file(const std::string& path) {
  auto& known = files_[path];
  if (!known) known = std::make_unique<File>(path);
  return *known;
}

const std::vector<FramePtr>& Symbolizer::resolve(const FramePtr& frame) {
  std::vector<FramePtr>& resolved = frames_[frame];
  if (!resolved.empty()) return resolved;
  if (frame->module.empty() || !frame->function.empty()) return resolved = {frame};

  File& module = file(frame->module);
  const std::uint64_t call = frame->offset - 1;  // A return address may be on the next line.
  std::vector<StackFrame> frames = module.debug.frames_at(call);
  if (frames.empty()) frames.emplace_back();
  if (auto symbol = module.symbols.function_at(call); !symbol.empty()) {
    frames.back().function = std::move(symbol);
  }
  for (StackFrame& found : frames) {
    const bool is_lambda =
        found.function == "operator()" || found.function.find("}::operator()") != std::string::npos;
    found.function = is_lambda ? "<lambda>" : short_name(found.function);
    found.module = frame->module;
    found.offset = frame->offset;
    resolved.push_back(std::make_shared<StackFrame>(std::move(found)));
  }
  return resolved;
}

KernelPtr Symbolizer::with_members(const KernelPtr& kernel, const Stack& launch) {
  const std::string name = demangle(kernel->name);
  for (const FramePtr& frame : launch.frames()) {
    if (frame->python || frame->file.empty()) continue;
    File& module = file(frame->module);
    const auto address = module.symbols.find(name);
    if (!address) continue;
    auto fields = module.debug.fields_at(*address, kernel->parameters);
    if (!fields) break;
    return std::make_shared<Kernel>(Kernel{kernel->name, kernel->handle, kernel->parameters,
                                           std::move(*fields), kernel->module});
  }
  return kernel;
}

void Symbolizer::resolve(Event& event) {
  StackPtr& stack = stacks_[event.stack];
  if (!stack) {
    std::vector<FramePtr> frames;
    for (const FramePtr& frame : event.stack->frames()) {
      const auto& resolved = resolve(frame);
      frames.insert(frames.end(), resolved.begin(), resolved.end());
    }
    stack = std::make_shared<Stack>(std::move(frames));
  }
  event.stack = stack;
  if (!event.kernel) return;
  KernelPtr& kernel = kernels_[event.kernel];
  if (!kernel) kernel = with_members(event.kernel, *stack);
  event.kernel = kernel;
}

}  // namespace stepgraph::trace
