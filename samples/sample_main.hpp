// What the short samples share: --help, --version, and one line for an error.
#pragma once

#include <cstdio>
#include <exception>
#include <string_view>

inline int sample_main(int argc, char** argv, const char* purpose, void (*sample)()) {
  const std::string_view flag = argc > 1 ? argv[1] : "";
  if (flag == "--version") return std::puts("stepgraph " STEPGRAPH_VERSION) < 0 ? 1 : 0;
  if (argc > 1) {
    std::printf("%s\nUsage: %s [--help] [--version]\n", purpose, argv[0]);
    return flag == "--help" ? 0 : 2;
  }
  try {
    sample();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
}
