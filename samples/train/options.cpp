#include "options.hpp"

#include "file_clashes.hpp"
#include "flags/data.hpp"
#include "flags/files.hpp"
#include "flags/model.hpp"
#include "flags/runtime.hpp"

namespace train {

std::variant<Options, int> parse_options(int argc, const char* const* argv) {
  Options options;
  Flags flags{"Trains a GPT, with each whole iteration replayed as one CUDA graph.",
              "stepgraph-train"};
  flags.set_version_flag("--version", "stepgraph-train " STEPGRAPH_VERSION);
  flags.failure_message([](const CLI::App*, const CLI::Error& error) {
    return fmt::format("stepgraph-train: {}\n", error.what());
  });
  // A group's checks may rely on those of the groups before it.
  for (const auto add :
       {add_data_flags, add_file_flags, add_shape_flags, adopt_stored_shape, add_recipe_flags,
        add_sample_flags, add_graph_flags, add_rank_flags, add_memory_flags}) {
    add(flags, options);
  }
  try {
    flags.read(argc, argv);
    if (const auto clash = find_file_clash(options)) throw CLI::ValidationError{*clash};
  } catch (const CLI::ParseError& error) {
    return flags.exit(error) == 0 ? 0 : 2;
  }
  if (!options.leads()) {
    options.metrics = options.summary = options.dot = options.plan = "";
    // Tensor-parallel ranks need each other to sample.
    if (options.layout.parts == 1) options.sample_tokens = 0;
  }
  return options;
}

}  // namespace train
