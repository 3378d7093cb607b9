#include "options.hpp"

#include <filesystem>
#include <map>

#include "flags/data.hpp"
#include "flags/files.hpp"
#include "flags/model.hpp"
#include "flags/runtime.hpp"

namespace train {
namespace {

/// A slip on the command line must not let one output replace a checkpoint or an input.
void require_separate_files(const Options& options) {
  const std::pair<const char*, std::string> files[] = {{"--init-from", options.init_from},
                                                       {"--load", options.load},
                                                       {"--export", options.export_folder},
                                                       {"--checkpoint", options.checkpoint},
                                                       {"--metrics", options.metrics},
                                                       {"--summary", options.summary},
                                                       {"--dot", options.dot},
                                                       {"--plan", options.plan}};
  std::map<std::filesystem::path, const char*> flags;
  for (const std::string& path : data_files(options)) {
    std::error_code error;
    flags.emplace(std::filesystem::weakly_canonical(std::filesystem::absolute(path), error),
                  "--data");
  }
  // One folder may give both the weights and the tokenizer.
  const std::string& weights = options.load.empty() ? options.init_from : options.load;
  if (std::error_code error; !options.tokenizer.empty() &&
                             !std::filesystem::equivalent(options.tokenizer, weights, error)) {
    flags.emplace(
        std::filesystem::weakly_canonical(std::filesystem::absolute(options.tokenizer), error),
        "--tokenizer");
  }
  for (const auto& [flag, path] : files) {
    std::error_code error;
    if (path.empty() || std::filesystem::is_other(path, error)) continue;
    const auto real = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
    if (const auto [other, is_new] = flags.emplace(real, flag); !is_new && !error) {
      throw CLI::ValidationError{fmt::format("{} and {} are both {}", other->second, flag, path)};
    }
  }
}

}  // namespace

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
    require_separate_files(options);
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
