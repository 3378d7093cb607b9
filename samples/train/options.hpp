// The command line of stepgraph-train.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <stepgraph/world.hpp>

#include "config.hpp"
#include "data/data_options.hpp"
#include "layout.hpp"
#include "restart/file_options.hpp"

namespace train {

struct Options : DataOptions, FileOptions, SampleOptions {
  std::string preset = "tiny";
  Config config;
  Recipe recipe;
  std::string mode = "graph";
  std::uint64_t seed = 1;
  stepgraph::World world;
  Layout layout;
  std::optional<double> peak_tflops;  ///< Of one card.
  std::optional<int> device;
  std::optional<double> deadline_s;
  std::int64_t nan_step = 0;
  std::int64_t log_every = 100;
  std::string dot;
  std::string plan;
  bool checks = true;
  bool reorders = true;
  bool verify = false;
  bool profiles = false;
  std::int64_t offload_every = 0;
  std::string snapshot_path;  ///< Empty unless the memory history is to be recorded.
  std::vector<int> profile_ranks;

  /// Whether this is the process that prints, and writes the run's files.
  bool leads() const { return world.rank == 0 || world.is_fake; }
  std::int64_t sequences_per_step() const {
    return std::int64_t{config.batch} * recipe.micro_batches * layout.replicas;
  }
};

/// Returns the options, or an exit code after it has printed help, the version or an error.
std::variant<Options, int> parse_options(int argc, const char* const* argv);

}  // namespace train
