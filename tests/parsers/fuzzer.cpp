// The entry point for libFuzzer. The first byte chooses the parser, and the rest is its input.
#include <cstdint>
#include <fstream>

#include "parsers.hpp"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer looks these names up.

/// Puts each parser's example into the corpus, which is the first argument.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  for (std::size_t i = 0; *argc > 1 && i < parsers().size(); ++i) {
    std::ofstream{std::string{(*argv)[1]} + '/' + std::string{parsers()[i].name}}
        << static_cast<char>(i) << parsers()[i].example;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size > 0 && data[0] < parsers().size()) parsers()[data[0]].accepts({data + 1, data + size});
  return 0;
}

// NOLINTEND(readability-identifier-naming)
