#pragma once

#include <memory>

#include "flags/flags.hpp"
#include "options.hpp"
#include "ranks_option.hpp"

namespace train {

inline void add_graph_flags(Flags& flags, Options& options) {
  flags.heading("The graph");
  flags.with_default("--mode", options.mode, "plain-graph captures with bare CUDA calls")
      ->transform(CLI::IsMember({"graph", "plain-graph", "eager"}, CLI::ignore_case));
  flags.with_default("--log-every", options.log_every, "Steps between progress lines")
      ->check(between(1, many));
  flags.file("--dot", options.dot, "Write the training graph for Graphviz")->check(writable());
  flags.file("--plan", options.plan, "Write a picture of its temporaries, as SVG")
      ->check(writable());
  flags.add_flag("!--no-checks", options.checks, "Turn off stepgraph's hazard checks and audits");
  flags.add_flag("--verify", options.verify,
                 "Do the last step both eagerly and as a graph, and compare");
  flags.add_flag("--profile", options.profiles, "Time the last step's kernels, and print a report")
      ->excludes("--verify");
  flags.add_flag("!--no-reorder", options.reorders, "Keep the graph's kernels in one chain");
  flags.add_option("--inject-nan", options.nan_step, "Spoil the last rank's gradient at this step")
      ->check(between(1, many));
  flags.after_reading([&] {
    for (const char* flag : {"--dot", "--plan"}) {
      flags.require(flag, options.mode == "graph" && options.recipe.steps >= 4,
                    "--mode graph, and 4 steps or more");
    }
    flags.require("--profile", options.mode == "graph", "--mode graph");
    flags.require("--verify", options.mode != "plain-graph", "--mode graph or eager");
  });
}

inline void add_rank_flags(Flags& flags, Options& options) {
  const auto fake = std::make_shared<stepgraph::World>();
  flags.heading("Devices and ranks");
  flags.add_option("--device", options.device, "The GPU to use (default: by local rank)")
      ->check(between(0, 255));
  flags
      .add_option("--deadline", options.deadline_s,
                  "Seconds that a step or a rank may stall (default: 600 with ranks, else none)")
      ->check(between(1e-3, 1e9));
  flags.add_option("--fake-world", fake->size, "Run one rank of this many alone, with a snapshot")
      ->check(between(1, 1 << 20));
  flags.add_option("--fake-rank", fake->rank, "That rank (default: 0)")->check(between(0, 1 << 20));
  flags
      .with_default("--tensor-parallel", options.layout.parts,
                    "Ranks that split each layer; the rest are data-parallel")
      ->check(between(1, 1024));
  flags
      .add_option("--zero", options.layout.shards,
                  "1 shards the optimizer over the data-parallel ranks (default: 0)")
      ->type_name("STAGE")
      ->check(CLI::IsMember({"0", "1"}));
  flags
      .add_option("--peak-tflops", options.peak_tflops,
                  "A card's bf16 peak, for the progress line (default: by its name)")
      ->check(between(1e-3, 1e9));
  flags.after_reading([&, fake] {
    const bool is_fake = flags.has("--fake-world");
    flags.require("--fake-rank", is_fake && fake->rank < fake->size, "a larger --fake-world");
    flags.require("--fake-world", options.checkpoint.empty(), "a run without --checkpoint");
    options.world = is_fake ? stepgraph::World::fake(fake->size, fake->rank)
                            : stepgraph::World::from_environment();
    Layout& layout = options.layout;
    flags.require(
        "--tensor-parallel", options.world.size % layout.parts == 0,
        fmt::format("to divide the number of ranks, which is {}", options.world.size).c_str());
    layout.replicas = options.world.size / layout.parts;
    layout.rank = options.world.rank;
    layout.shards &= layout.replicas > 1;
    const bool is_plain = options.mode == "plain-graph";
    flags.require("--deadline", !is_plain, "--mode graph or eager");
    flags.require("--mode", !is_plain || options.world.size == 1,
                  "a single rank to be plain-graph");
    if (options.world.size > 1 && !options.deadline_s) options.deadline_s = 600;
  });
}

inline void add_memory_flags(Flags& flags, Options& options) {
  flags.heading("Memory");
  flags
      .with_default("--offload-every", options.offload_every,
                    "Steps between pauses of all GPU memory")
      ->check(between(0, many));
  flags.add_flag("--record-memory-history")
      ->description(
          "Write memory snapshots: at each progress line, at the end, and if memory runs out");
  flags
      .file("--memory-snapshot-path", options.snapshot_path,
            "The same, to this name plus _RANK (default: snapshot.pickle)")
      ->check(writable());
  stepgraph::text::add_ranks_option(flags, "--profile-ranks", options.profile_ranks,
                                    "The ranks that do so (default: all)");
  flags.after_reading([&] {
    const bool records = flags.has("--record-memory-history") || options.world.is_fake;
    if (records && options.snapshot_path.empty()) options.snapshot_path = "snapshot.pickle";
    flags.require("--profile-ranks", !options.snapshot_path.empty(), "--record-memory-history");
    if (options.world.is_fake) options.profile_ranks.clear();
  });
}

}  // namespace train
