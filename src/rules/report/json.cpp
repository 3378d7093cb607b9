// The JSON and SARIF reports.
#include <fmt/format.h>

#include <cctype>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "rules/report/report.hpp"

namespace stepgraph::rules {
namespace {

using Json = nlohmann::ordered_json;
using trace::StackFrame;

std::string dump(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

Json frame_json(const StackFrame& frame) {
  Json json{{"file", nullptr}, {"line", nullptr}, {"function", frame.function}};
  if (!frame.file.empty()) {
    json["file"] = frame.file;
    json["line"] = frame.line;
  }
  if (!frame.python) {
    json["module"] = frame.module;
    json["offset"] = frame.offset;
  }
  return json;
}

/// The members that both formats share.
Json summary_json(const Report& report) {
  Json processes = Json::array();
  for (const ProcessSummary& process : report.processes) {
    Json gaps = Json::array();
    for (const NotJudged& gap : process.not_judged) {
      Json ids = gap.rules.empty() ? Json(rule_ids) : Json::array();
      for (const Rule rule : gap.rules) ids.push_back(id(rule));
      gaps.push_back({{"rules", ids}, {"reason", gap.reason}});
    }
    processes.push_back({{"rank", process.rank},
                         {"step", process.step},
                         {"steps", process.steps},
                         {"eager_steps", process.eager_steps},
                         {"checked_eager_steps", process.checked_eager_steps},
                         {"captures", process.captures},
                         {"replays", process.replays},
                         {"not_judged", gaps}});
  }
  Json problems = report.problems;
  if (!report.failure.empty()) problems.push_back(report.failure);
  return {{"processes", processes},
          {"problems", problems},
          {"suppressed", report.suppressed},
          {"stale_suppressions", report.stale_suppressions},
          {"exit_code", report.exit_code()}};
}

/// Relative to the working directory where possible, as code hosts expect.
std::string uri_of(const std::string& file) {
  std::error_code ignored;
  const std::string here = std::filesystem::current_path(ignored).string() + '/';
  const bool below = here.size() > 1 && file.starts_with(here);
  std::string uri = !below && file.starts_with('/') ? "file://" : "";
  for (const unsigned char c : file.substr(below ? here.size() : 0)) {
    const bool plain = c < 0x80 && (std::isalnum(c) != 0 || std::string_view{"/-._~"}.find(c) < 5);
    uri += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return uri;
}

/// SARIF reads `[text](target)` in a message as a link, and braces as placeholders.
Json sarif_message(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '[' || c == ']' || c == '\\') escaped += '\\';
    if (c == '{' || c == '}') escaped += c;
    escaped += c;
  }
  return {{"text", escaped}};
}

Json sarif_location(const StackFrame& frame) {
  Json location = Json::object();
  const std::string& file = frame.file.empty() ? frame.module : frame.file;
  if (!file.empty()) location["physicalLocation"]["artifactLocation"]["uri"] = uri_of(file);
  if (!frame.file.empty() && frame.line > 0) {
    location["physicalLocation"]["region"]["startLine"] = frame.line;
  }
  if (!frame.function.empty()) {
    location["logicalLocations"].push_back({{"fullyQualifiedName", frame.function}});
  }
  return location;
}

Json sarif_result(const Finding& finding) {
  Json result{{"ruleId", id(finding.rule)},
              {"ruleIndex", static_cast<int>(finding.rule)},
              {"level", name(finding.level)},
              {"message", sarif_message(fmt::format("{}: {}. Help: {}.", finding.message,
                                                    finding.consequence, finding.help))},
              {"occurrenceCount", finding.count},
              {"properties", {{"ranks", finding.ranks}}}};
  if (const StackFrame* lead = finding.stack->lead()) {
    result["locations"].push_back(sarif_location(*lead));
    Json frames = Json::array();
    for (const auto& frame : finding.stack->frames()) {
      frames.push_back({{"location", sarif_location(*frame)}});
    }
    result["stacks"].push_back({{"frames", frames}});
  }
  return result;
}

}  // namespace

std::string render_json(const Report& report) {
  Json findings = Json::array();
  for (const Finding& finding : report.findings) {
    Json stack = Json::array();
    for (const auto& frame : finding.stack->frames()) stack.push_back(frame_json(*frame));
    const StackFrame* lead = finding.stack->lead();
    findings.push_back({{"rule", id(finding.rule)},
                        {"level", name(finding.level)},
                        {"message", finding.message},
                        {"consequence", finding.consequence},
                        {"help", finding.help},
                        {"count", finding.count},
                        {"ranks", finding.ranks},
                        {"location", lead ? frame_json(*lead) : Json()},
                        {"stack", stack}});
  }
  Json json{{"version", 1}, {"findings", findings}};
  json.update(summary_json(report));
  return dump(json);
}

std::string render_sarif(const Report& report, std::string_view tool_version) {
  Json rules = Json::array();
  for (const std::string_view rule : rule_ids) {
    rules.push_back(
        {{"id", rule}, {"help", sarif_message(fmt::format("stepgraph-check --explain {}", rule))}});
  }
  Json run;
  run["tool"]["driver"] = {
      {"name", "stepgraph-check"}, {"version", tool_version}, {"rules", rules}};
  run["invocations"].push_back(
      {{"executionSuccessful", report.exit_code() != 2}, {"exitCode", report.exit_code()}});
  run["results"] = Json::array();
  for (const Finding& finding : report.findings) run["results"].push_back(sarif_result(finding));
  run["properties"] = summary_json(report);
  return dump({{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
               {"version", "2.1.0"},
               {"runs", Json::array({run})}});
}

}  // namespace stepgraph::rules
