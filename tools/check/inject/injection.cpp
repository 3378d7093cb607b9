// The entry point that the CUDA driver calls, because CUDA_INJECTION64_PATH names this library.
#include "injection.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "../ring.hpp"
#include "pageable.hpp"
#include "python.hpp"
#include "torch.hpp"
#include "trace/codec.hpp"
#include "trace/rank.hpp"

namespace stepgraph::check {
namespace {

using trace::Event;
using trace::Kind;

/// 0 if `text` is no number.
int to_number(std::string_view text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

bool is_selected() {
  const char* ranks = std::getenv(ranks_variable);
  return !ranks || std::string{ranks}.find(',' + std::to_string(trace::launcher_rank()) + ',') !=
                       std::string::npos;
}

std::string command_line() {
  std::ifstream file{"/proc/self/cmdline"};
  std::string command{std::istreambuf_iterator<char>{file}, {}};
  if (!command.empty()) command.pop_back();
  std::ranges::replace(command, '\0', ' ');
  return command.substr(0, 1000);
}

struct Channel {
  Channel(const char* folder, pid_t checker) : ring{Ring::create(folder)}, reader{checker} {}

  Ring ring;
  pid_t reader;
  bool open = true;
  trace::Encoder encoder;
  std::string buffer;
  record::Recorder recorder{[this](const Event& event) {
    if (!open) return;
    buffer.clear();
    encoder.encode(event, buffer);
    open = ring.write(buffer, reader);
  }};
};

/// Never destroyed, since the program may call CUDA until its very end.
struct Process {
  std::once_flag opened;
  Channel* channel = nullptr;
  std::atomic<bool> is_attached = false;
};

std::atomic<Process*> this_process = nullptr;

Channel* open_channel() {
  const char* folder = std::getenv(folder_variable);
  const char* reader = std::getenv(reader_variable);
  if (!folder || !reader || !is_selected()) return nullptr;
  try {
    auto* channel = new Channel{folder, to_number(reader)};
    Event process;
    process.kind = Kind::process;
    process.text = command_line();
    process.value = trace::launcher_rank();
    channel->recorder.add(std::move(process), false);
    return channel;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stepgraph-check: process %d is not checked: %s\n", getpid(),
                 error.what());
    return nullptr;
  }
}

/// A forked child gets a channel of its own, and none of the parent's locks.
__attribute__((constructor)) void start_afresh_in_each_process() {
  this_process = new Process;
  pthread_atfork(nullptr, nullptr, [] { this_process = new Process; });
}

class ProgramObserver final : public record::Observer {
  void before(std::string_view function) override {
    // PyTorch may be loaded after CUDA has started, and asks for memory before it does any work.
    if (function == "cuMemAlloc_v2" || function == "cuMemCreate") follow_torch();
    const bool asks = function.starts_with("cuStreamIsCapturing") ||
                      function.starts_with("cuStreamGetCaptureInfo");
    if (asks && !is_in_operator() && is_running_python()) call_python("record_guards");
    if (!function.starts_with("cuGraphLaunch")) return;
    record_optimizer_settings();
    for (const std::uint64_t address : take_dead_pageable()) {
      Event gone;
      gone.kind = Kind::host_free;
      gone.address = address;
      add_event(std::move(gone));
    }
  }

  void annotate(Event& operation, bool is_in_graph) override {
    operation.flags |= torch_flags();
    if (!is_in_graph || (operation.kind != Kind::copy && operation.work != Kind::copy)) return;
    const bool reads = operation.source_memory == trace::Memory::pageable;
    const bool writes = operation.memory == trace::Memory::pageable;
    if ((reads || writes) && (!reads || follow_pageable(operation.source)) &&
        (!writes || follow_pageable(operation.address))) {
      operation.flags |= trace::flag::followed;
    }
  }
};

void attach(record::Recorder& target) {
  static ProgramObserver observer;
  // Asking also keeps the driver loaded. MPI unloads it, and CUPTI would not notice.
  if (!record::driver_can_answer()) {
    add_text(Kind::problem, "kernels' arguments cannot be read with a driver before CUDA 12.4");
  }
  if (const trace::PythonFrames python; !python.unknown_version().empty()) {
    add_text(Kind::problem, "the frames of Python " + python.unknown_version() + " cannot be read");
  }
  if (record::driver_major_version() > 0) {
    const record::Attachment attachment = target.attach(&observer);
    if (attachment.availability != record::Availability::attached)
      add_text(Kind::problem, attachment.detail);
  }
  follow_torch();
  if (std::getenv(function_variable)) call_python_later("follow_function");
}

}  // namespace

void add_event(Event event, bool with_stack) {
  if (record::Recorder* target = recorder()) target->add(std::move(event), with_stack);
}

void add_text(Kind kind, std::string text) {
  Event event;
  event.kind = kind;
  event.text = std::move(text);
  add_event(std::move(event));
}

record::Recorder* recorder() {
  Process& process = *this_process;
  std::call_once(process.opened, [&] { process.channel = open_channel(); });
  return process.channel ? &process.channel->recorder : nullptr;
}

}  // namespace stepgraph::check

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks this name up.
extern "C" int InitializeInjection() {
  using namespace stepgraph::check;
  if (recorder() && !this_process.load()->is_attached.exchange(true)) attach(*recorder());
  return 1;
}
