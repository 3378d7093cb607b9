// stepgraph-bench: eager launches, a hand-captured graph and stepgraph, interleaved in one run.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "contenders.hpp"
#include "ratios.hpp"

namespace bench {
namespace {

struct Options {
  std::vector<int> kernels{16, 512, 10'000, 100'000};
  std::vector<int> tensors{1, 8};
  int rounds = 7;
  int round_kernels = 50'000;
  bool as_json = false;
  bool ratios = false;
};

double time_round(stepgraph::Context& gpu, const Contender& contender, int iterations) {
  gpu.synchronize();
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < iterations; ++i) contender.iterate();
  gpu.synchronize();
  return 1e6 * stepgraph::Seconds{std::chrono::steady_clock::now() - began}.count() / iterations;
}

void measure(const Workload& workload, const Options& options) {
  stepgraph::Context gpu;
  const std::vector<Contender> contenders = make_contenders(gpu, workload);
  const int iterations = std::max(1, options.round_kernels / workload.kernels);
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = 0; round < options.rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      times[i].push_back(time_round(gpu, contenders[i], iterations));
    }
  }
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    const auto& [name, iterate, state, capture_seconds] = contenders[i];
    if (gpu.download(state) != gpu.download(contenders[0].state)) {
      throw std::runtime_error{fmt::format("the result of '{}' differs from eager's", name)};
    }
    std::ranges::sort(times[i]);
    const double median = times[i][times[i].size() / 2];
    const nlohmann::ordered_json row{{"kernels", workload.kernels},
                                     {"tensors", workload.tensors},
                                     {"contender", name},
                                     {"median_us", median},
                                     {"least_us", times[i].front()},
                                     {"most_us", times[i].back()},
                                     {"capture_s", i > 0 ? capture_seconds : 0}};
    fmt::print("{}\n", options.as_json
                           ? row.dump()
                           : fmt::format("{:>6} kernels over {} tensors  {:<13} {:>10.1f} us  "
                                         "({:.1f} to {:.1f})",
                                         workload.kernels, workload.tensors, name, median,
                                         times[i].front(), times[i].back()));
    std::fflush(stdout);
  }
}

void print_ratios(bool as_json) {
  for (const auto& [name, reference, seconds, reference_seconds] : measure_ratios()) {
    const double ratio = seconds / reference_seconds;
    const nlohmann::ordered_json row{
        {"name", name}, {"reference", reference}, {"seconds", seconds}, {"ratio", ratio}};
    fmt::print("{}\n", as_json ? row.dump()
                               : fmt::format("{:<44} {:>7.3f} s  {:>6.3f} times {}", name, seconds,
                                             ratio, reference));
  }
}

int run(int argc, char** argv) {
  Options options;
  CLI::App app{"Times eager launches, a hand-captured graph and stepgraph on the same kernels.",
               "stepgraph-bench"};
  app.set_version_flag("--version", "stepgraph-bench " STEPGRAPH_VERSION);
  app.option_defaults()->always_capture_default();
  app.add_option("--kernels", options.kernels, "The sizes of a step")
      ->delimiter(',')
      ->check(CLI::Range(2, 1'000'000));
  app.add_option("--tensors", options.tensors, "Independent tensors; 1 makes a chain")
      ->delimiter(',')
      ->check(CLI::Range(1, 1024));
  app.add_option("--rounds", options.rounds, "Turns that each contender gets")
      ->check(CLI::Range(1, 1000));
  app.add_option("--round-kernels", options.round_kernels, "Kernels in a turn")
      ->check(CLI::Range(1, 1'000'000'000));
  app.add_flag("--json", options.as_json, "Print JSON Lines, with capture times");
  app.add_flag("--ratios", options.ratios,
               "Time pauses, the planner, a deadline and branches in place of the contenders");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (options.ratios) {
    print_ratios(options.as_json);
    return 0;
  }
  for (const int kernels : options.kernels) {
    for (const int tensors : options.tensors) measure({kernels, tensors}, options);
  }
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stepgraph-bench: %s\n", error.what());
    return 1;
  }
}
