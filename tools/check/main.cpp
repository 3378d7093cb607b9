// stepgraph-check: names what would break, or did break, when a program's step is captured.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>

#include "explain.hpp"
#include "ranks_option.hpp"
#include "rules/report/suppressions.hpp"
#include "rules/trace_checker.hpp"
#include "session.hpp"
#include "trace/file.hpp"

namespace {

using namespace stepgraph;

constexpr int nothing_checked = 2;

struct Options {
  std::string format = "text";
  std::string output;
  std::string record;
  std::string explain;
  std::vector<std::string> suppress;
  std::vector<std::string> traces;
  std::vector<std::string> command;
  rules::CheckOptions checking;
};

void declare(CLI::App& app, Options& options) {
  rules::CheckOptions& checking = options.checking;
  app.set_version_flag("--version", "stepgraph-check " STEPGRAPH_VERSION);
  app.add_option("--format", options.format, "The report's format")
      ->transform(CLI::IsMember({"text", "json", "sarif"}, CLI::ignore_case))
      ->capture_default_str();
  app.add_option("--output", options.output, "Write the report here, not to standard output")
      ->type_name("FILE");
  text::add_ranks_option(app, "--ranks", checking.ranks, "Check only these ranks, such as 0,3");
  app.add_option("--suppress", options.suppress, "Leave out the findings that this file lists")
      ->type_name("FILE")
      ->allow_extra_args(false);
  auto* range = app.add_option("--step", checking.step_range, "NVTX ranges of this name are steps")
                    ->type_name("GLOB");
  app.add_option("--step-function", checking.step_function, "Calls of this function are steps")
      ->type_name("NAME")
      ->excludes(range);
  app.add_flag("--whole-step", checking.whole_step,
               "Also judge the eager work of a program that graphs only a part");
  app.add_option("--skip-steps", checking.skip_steps, "Eager steps to pass over as first use")
      ->check(CLI::Range(0, 1 << 30).description(""))
      ->capture_default_str();
  app.add_option("--max-steps", checking.max_steps, "End the program after this many steps")
      ->check(CLI::Range(1, 1 << 30).description(""));
  auto* record =
      app.add_option("--record", options.record, "Also save the trace")->type_name("TRACE");
  auto* traces = app.add_option("--trace", options.traces, "Judge saved traces; needs no GPU")
                     ->type_name("TRACE")
                     ->excludes(record);
  app.add_option("--explain", options.explain, "Describe a rule")
      ->type_name("RULE")
      ->excludes(traces);
  app.footer(
      "To check a program:  stepgraph-check [OPTIONS] -- PROGRAM [ARGS...]\n"
      "Steps are NVTX ranges named `step`, else graphs, else an optimizer's steps, else the\n"
      "repeating pattern of launches.\n"
      "Exit status: 0 if whole steps were checked and have no error, 1 for errors, and 2 if the\n"
      "check failed or is incomplete.");
}

std::runtime_error file_error(const char* action, const std::string& path) {
  return std::runtime_error{std::string{"cannot "} + action + ' ' + path + ": " +
                            std::strerror(errno)};
}

std::string read_text(const std::string& path) {
  constexpr std::size_t most_bytes = std::size_t{1} << 20U;
  std::ifstream file{path, std::ios::binary};
  std::string bytes(most_bytes + 1, '\0');
  if (file.read(bytes.data(), std::ssize(bytes))) {
    throw std::runtime_error{path + ": a suppression file may have at most 1 MiB"};
  }
  if (!file.eof()) throw file_error("read", path);
  bytes.resize(static_cast<std::size_t>(file.gcount()));
  try {
    return text::normalized(bytes);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error{path + ": " + error.what()};
  }
}

rules::Report judge_program(const Options& options) {
  rules::TraceChecker checker{options.checking};
  std::optional<trace::FileWriter> file;
  if (!options.record.empty()) file.emplace(options.record);
  check::run_session({options.command, options.checking.ranks, options.checking.step_function,
                      options.checking.step_range,
                      [&](const trace::Event& event) {
                        checker.add(event);
                        if (file) file->write(event);
                      },
                      [&] { return checker.has_enough(); }});
  if (file) file->close();
  return checker.finish();
}

rules::Report judge_traces(const Options& options) {
  rules::TraceChecker checker{options.checking};
  for (const std::string& path : options.traces) {
    trace::read_file(path, [&](const trace::Event& event) { checker.add(event); });
    checker.next_trace();
  }
  return checker.finish();
}

/// A slip on the command line must not replace a trace or a suppression file.
void require_separate_files(const Options& options) {
  namespace fs = std::filesystem;
  std::vector<std::string> taken = options.traces;
  taken.insert(taken.end(), options.suppress.begin(), options.suppress.end());
  for (const std::string& written : {options.record, options.output}) {
    std::error_code absent;
    if (written.empty() || fs::is_other(written, absent)) continue;
    for (const std::string& other : taken) {
      if (fs::equivalent(written, other, absent) ||
          fs::absolute(written).lexically_normal() == fs::absolute(other).lexically_normal()) {
        throw std::runtime_error{fmt::format("writing {} would replace {}", written, other)};
      }
    }
    taken.push_back(written);
  }
}

int run(const Options& options) {
  if (options.command.empty() == (options.traces.empty() && options.explain.empty())) {
    throw std::runtime_error{"give one of `-- PROGRAM`, --trace and --explain; see --help"};
  }
  if (!options.explain.empty()) {
    std::cout << check::explain(options.explain);
    return 0;
  }
  require_separate_files(options);
  // Both files are tried first, so that a mistake does not cost a whole run.
  rules::Suppressions suppressions;
  for (const std::string& path : options.suppress) suppressions.read(read_text(path), path);
  if (!options.output.empty() && !std::ofstream{options.output, std::ios::app}) {
    throw file_error("write", options.output);
  }

  rules::Report report = options.traces.empty() ? judge_program(options) : judge_traces(options);
  suppressions.apply(report);
  std::ofstream file;
  if (!options.output.empty()) file.open(options.output);
  std::ostream& out = options.output.empty() ? std::cout : file;
  if (options.format == "text") out << rules::render_text(report);
  if (options.format == "json") out << rules::render_json(report);
  if (options.format == "sarif")
    out << rules::render_sarif(report, STEPGRAPH_VERSION, &check::explain);
  if (!out.flush())
    throw file_error("write", options.output.empty() ? "the report" : options.output);
  return report.exit_code();
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app{"Finds what breaks when a program's step is captured as a CUDA graph.",
               "stepgraph-check"};
  declare(app, options);
  char** const dashes = std::find(argv, argv + argc, std::string_view{"--"});
  if (dashes != argv + argc) options.command.assign(dashes + 1, argv + argc);
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ExtrasError& error) {
    std::cerr << error.what() << "\nPut `--` before the program to check.\n";
    return nothing_checked;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : nothing_checked;
  }
  return run(options);
} catch (const std::exception& error) {
  std::cerr << "stepgraph-check: " << error.what() << '\n';
  return nothing_checked;
}
