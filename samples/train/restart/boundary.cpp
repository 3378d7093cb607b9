#include "restart/boundary.hpp"

#include <atomic>
#include <ctime>

namespace train {
namespace {

// Any thread may run the handler.
std::atomic<int> first_signal;
std::atomic<std::int64_t> first_signal_ms;
static_assert(decltype(first_signal_ms)::is_always_lock_free);

void on_stop_signal(int number) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const std::int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
  if (std::int64_t first = -1; first_signal_ms.compare_exchange_strong(first, now)) {
    first_signal = number;
  } else if (now - first >= Boundary::echo_ms) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

}  // namespace

Boundary::Boundary(const Options& options)
    : checkpoints_{!options.checkpoint.empty()},
      period_{options.checkpoint_every},
      last_step_{options.recipe.steps} {
  if (!checkpoints_) return;
  first_signal = 0;
  first_signal_ms = -1;
  const auto handle = [this](int number, void (*handler)(int)) {
    struct sigaction action{};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    struct sigaction before{};
    sigaction(number, &action, &before);
    replaced_.emplace_back(number, before);
  };
  handle(SIGINT, on_stop_signal);
  handle(SIGTERM, on_stop_signal);
  handle(SIGXFSZ, SIG_IGN);  // A limit on file size then fails a write, as a full disk does.
  // Ctrl-C also ends the `tee` that reads the progress lines, which must not cost the checkpoint.
  handle(SIGPIPE, SIG_IGN);
}

Boundary::~Boundary() {
  for (const auto& [number, before] : replaced_) sigaction(number, &before, nullptr);
}

Decision Boundary::decide(std::int64_t steps_done, const std::function<int(int)>& agree) const {
  if (!checkpoints_) return {};
  if (steps_done == last_step_) return {.checkpoint = true};
  const int stop_signal = agree ? agree(first_signal) : first_signal.load();
  return {stop_signal != 0 || (period_ > 0 && steps_done % period_ == 0), stop_signal};
}

}  // namespace train
