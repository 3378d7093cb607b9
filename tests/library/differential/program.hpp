// A random body as plain data, which both the GPU and a host model can carry out.
#pragma once

#include <array>
#include <random>
#include <vector>

#include "library/kernels.hpp"

namespace differential {

/// Tensors are numbered: the lasting ones, the ports, and then a program's temporaries.
constexpr int lasting_count = 4;
constexpr int input = lasting_count;
constexpr int value = input + 1;
constexpr int first_output = value + 1;
constexpr int output_count = 2;
constexpr int first_temporary = first_output + output_count;
constexpr int fixed_size = 8;  ///< Of all but the Value and the temporaries.
constexpr int most_depth = 2;

constexpr bool is_output(int tensor) { return tensor >= first_output && tensor < first_temporary; }

/// Half of a tensor, or all of one with a single element.
struct Part {
  int tensor = 0;
  int begin = 0;
  int count = 0;

  bool operator==(const Part&) const = default;
};

struct Operation {
  enum class Kind { blend, make, drop, fork, join, choose, repeat, interrupt };
  /// `remembered` uses an address that was taken earlier in the iteration, if there is one.
  enum class Way { launch, call, raw, remembered, helper };

  Kind kind = Kind::blend;
  Part to{};  ///< Also what is made or dropped, and a branch's condition.
  Part from{};
  int salt = 0;  ///< For `interrupt`: 1 does its work on another thread, and 2 may skip the rest.
  kernel::Blend how = kernel::Blend::overwrite;
  int microseconds = 0;
  Way way = Way::launch;
  bool on_fork = false;
  bool is_foreign = false;  ///< A fork that is made with events.
  std::vector<Operation> then{};
  std::vector<Operation> otherwise{};
};

struct Program {
  std::vector<Operation> operations;
  int tensors = first_temporary;
  bool has_break = false;
};

/// It has no race and reads nothing that was not written, so its result is that of its order.
Program make_program(std::mt19937& random);

/// What a Break does with the first element of the first lasting tensor.
constexpr int steered(int first) { return first ^ 0x5a5a; }
constexpr bool skips(int first) { return (static_cast<unsigned>(first) >> 8U) % 3 == 0; }

struct Model {
  struct Result {
    std::int64_t iteration;
    std::vector<int> value;

    bool operator==(const Result&) const = default;
  };

  Model();
  void run(const Program& program, std::int64_t iteration);

  std::vector<std::vector<int>> tensors;
  std::array<std::vector<Result>, output_count> results;

 private:
  /// Returns false once the rest is to be skipped.
  bool run(const std::vector<Operation>& operations);

  std::array<bool, output_count> is_used_{};
};

}  // namespace differential
