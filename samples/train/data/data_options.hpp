#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace train {

enum class Format {
  automatic,  ///< llm.c or NumPy by its header, else nanoGPT if the name ends in .bin, else text.
  text,
  llmc,
  nanogpt,  ///< 16-bit ids with no header.
  uint32,
  uint64
};

enum class Order {
  random,  ///< Each sequence starts at a random place, so some overlap and some are never drawn.
  epochs   ///< Each sequence comes once in an epoch, and each epoch is shuffled anew.
};

constexpr const char* name_of(Order order) { return order == Order::random ? "random" : "epochs"; }

struct DataOptions {
  std::vector<std::string> data{};             ///< Files, folders, globs and @lists.
  std::vector<std::string> validation_data{};  ///< The same, or none.
  Format format = Format::automatic;
  std::optional<int> vocabulary{};
  std::optional<Order> order{};  ///< By default, random for a single file and epochs for more.
  std::int64_t validate_every = 250;
  int validation_batches = 200;
};

}  // namespace train
