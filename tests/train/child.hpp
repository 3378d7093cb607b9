#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <system_error>
#include <utility>

/// A forked process that exits with what `work` returns, or with 99 if that throws.
class Child {
 public:
  template <class Work>
  explicit Child(const Work& work) {
    std::fflush(nullptr);
    id_ = fork();
    if (id_ < 0) throw std::system_error{errno, std::generic_category(), "fork"};
    if (id_ > 0) return;
    // Catch2 would report these signals as failures.
    for (const int number : {SIGINT, SIGTERM}) std::signal(number, SIG_DFL);
    try {
      _exit(work());
    } catch (...) {
      _exit(99);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (id_ > 0) kill_now();
  }

  /// Its exit code, or the negative of the signal that ended it.
  int wait() {
    int status = 0;
    waitpid(std::exchange(id_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }

  int kill_now() {
    kill(id_, SIGKILL);
    return wait();
  }

 private:
  pid_t id_ = 0;
};
