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

}  // namespace

record::Recorder* recorder() {
  Process& process = *this_process;
  std::call_once(process.opened, [&] { process.channel = open_channel(); });
  return process.channel ? &process.channel->recorder : nullptr;
}

}  // namespace stepgraph::check

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks this name up.
extern "C" int InitializeInjection() {
  using namespace stepgraph;
  record::Recorder* recorder = check::recorder();
  if (!recorder) return 1;
  const record::Attachment attachment = recorder->attach(false);
  if (attachment.availability == record::Availability::attached) {
    check::follow_torch_allocator();
  } else {
    trace::Event problem;
    problem.kind = trace::Kind::problem;
    problem.text = attachment.detail;
    recorder->add(std::move(problem), false);
  }
  return 1;
}
