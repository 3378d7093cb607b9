// A library for python_frames_test.py, which shows it what the stack sampler sees.
#include <string>
#include <thread>

#include "trace/stack_sampler.hpp"

namespace {

std::string python_frames() {
  static stepgraph::trace::StackSampler sampler;
  std::string text;
  const auto stack = sampler.sample();
  for (const auto& frame : stack->frames()) {
    if (!frame->python) continue;
    text += frame->file + ':' + std::to_string(frame->line) + ':' + frame->function + '\n';
  }
  return text;
}

}  // namespace

extern "C" const char* sample_frames(int on_worker) {
  static std::string text;
  if (on_worker != 0) {
    std::thread{[] { text = python_frames(); }}.join();
  } else {
    text = python_frames();
  }
  return text.c_str();
}
