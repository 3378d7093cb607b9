#include "session.hpp"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <list>
#include <optional>
#include <system_error>
#include <thread>

#include "ring.hpp"
#include "trace/codec.hpp"
#include "trace/symbolizer.hpp"

namespace stepgraph::check {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::atomic<int> signals_received = 0;
std::atomic<int> signal_to_forward = 0;

void catch_signals() {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int number, siginfo_t* info, void*) {
    ++signals_received;
    // The terminal has sent its Ctrl-C to the program as well.
    if (info->si_code != SI_KERNEL) signal_to_forward = number;
  };
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before{};
    sigaction(number, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);  // As under nohup.
  }
}

fs::path injection_library() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  std::string tried;
  for (const char* relative : {"../lib", STEPGRAPH_INSTALLED_LIBRARIES}) {
    fs::path path = (folder / relative / "libstepgraph-inject.so").lexically_normal();
    if (fs::exists(path)) return path;
    if (!tried.ends_with(path.string())) tried += "\n  " + path.string();
  }
  throw std::runtime_error{"the injection library was not found. Looked for:" + tried};
}

struct TemporaryFolder {
  TemporaryFolder() {
    if (!mkdtemp(path.data())) {
      throw std::system_error{errno, std::generic_category(), "cannot create " + path};
    }
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string path = fs::absolute(fs::temp_directory_path()) / "stepgraph-check-XXXXXX";
};

pid_t spawn(const SessionOptions& options, const std::string& folder) {
  if (const char* tool = std::getenv("CUDA_INJECTION64_PATH"); tool && *tool) {
    throw std::runtime_error{
        fmt::format("CUPTI is held by another tool: CUDA_INJECTION64_PATH is {}", tool)};
  }
  const fs::path library = injection_library();
  setenv("CUDA_INJECTION64_PATH", library.c_str(), 1);
  setenv("NVTX_INJECTION64_PATH", library.c_str(), 1);
  setenv(folder_variable, folder.c_str(), 1);
  setenv(reader_variable, std::to_string(getpid()).c_str(), 1);
  setenv(step_variable, options.step_range.empty() ? "step" : options.step_range.c_str(), 1);
  if (!options.step_function.empty()) setenv(function_variable, options.step_function.c_str(), 1);
  if (!options.ranks.empty()) {
    setenv(ranks_variable, fmt::format(",{},", fmt::join(options.ranks, ",")).c_str(), 1);
  }
  std::vector<std::string> words = options.command;
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, argv[0], nullptr, nullptr, argv.data(), environ)) {
    throw std::system_error{error, std::generic_category(), "cannot run " + words[0]};
  }
  return child;
}

class Session {
 public:
  explicit Session(const SessionOptions& options)
      : options_{options}, child_{spawn(options, folder_.path)} {}
  ~Session() { send(SIGKILL); }  // Finds nobody, unless an error has cut the run short.
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  void run() {
    std::optional<Clock::time_point> asked_to_stop;
    int status = 0;
    while (true) {
      if (child_ != 0 && waitpid(child_, &status, WNOHANG) != 0) child_ = 0;
      const bool busy = poll();
      if (child_ == 0 && sources_.empty()) break;
      if (const int number = signal_to_forward.exchange(0)) send(number);
      if (!asked_to_stop && options_.has_enough()) {
        asked_to_stop = Clock::now();
        send(SIGTERM);
      }
      if (signals_received > 1 || (asked_to_stop && Clock::now() - *asked_to_stop > 5s)) {
        send(SIGKILL);
      }
      if (!busy) std::this_thread::sleep_for(5ms);
    }
    if (status == 0 || asked_to_stop) return;
    trace::Event exit;
    exit.kind = trace::Kind::exit;
    exit.text = WIFSIGNALED(status)
                    ? fmt::format("the program was ended by signal {} ({})", WTERMSIG(status),
                                  strsignal(WTERMSIG(status)))
                    : fmt::format("the program exited with status {}", WEXITSTATUS(status));
    options_.consume(exit);
  }

 private:
  struct Source {
    Ring ring;
    std::uint32_t process;
    trace::Decoder decoder{false};
  };

  void send(int number) const {
    if (child_ != 0) kill(child_, number);
    for (const Source& source : sources_) {
      const pid_t writer = source.ring.writer();
      if (writer > 0 && writer != child_) kill(writer, number);
    }
  }

  /// Returns whether anything was read.
  bool poll() {
    for (const auto& entry : fs::directory_iterator{folder_.path}) {
      if (entry.path().extension() == ".ring") {
        sources_.push_back({Ring::adopt(entry.path()), ++processes_});
      }
    }
    bool busy = false;
    for (auto source = sources_.begin(); source != sources_.end();) {
      const bool ended = source->ring.writer() == 0;  // Asked first, so that nothing is left over.
      source->ring.read(bytes_);
      busy |= !bytes_.empty();
      source->decoder.feed(bytes_);
      while (auto event = source->decoder.next()) {
        event->process = source->process;
        symbolizer_.resolve(*event);
        options_.consume(*event);
      }
      source = ended && bytes_.empty() ? sources_.erase(source) : std::next(source);
    }
    return busy;
  }

  const SessionOptions& options_;
  TemporaryFolder folder_;
  pid_t child_;
  std::list<Source> sources_;
  std::uint32_t processes_ = 0;
  trace::Symbolizer symbolizer_;
  std::string bytes_;
};

}  // namespace

void run_session(const SessionOptions& options) {
  catch_signals();
  Session{options}.run();
}

}  // namespace stepgraph::check
