// The JSON and SARIF reports.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "rules/report/report.hpp"
#include "trace/hash.hpp"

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
    const std::optional<double> covered = process.covered_share;
    const Json share = covered ? Json(*covered) : Json();
    processes.push_back({{"rank", process.rank},
                         {"step", process.step},
                         {"steps", process.steps},
                         {"eager_steps", process.eager_steps},
                         {"checked_eager_steps", process.checked_eager_steps},
                         {"captures", process.captures},
                         {"replays", process.replays},
                         {"covered_share", share},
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

/// The repository that holds the working directory, or else that directory.
std::filesystem::path source_root() {
  std::error_code ignored;
  std::filesystem::path here = std::filesystem::current_path(ignored);
  for (auto folder = here; folder.has_relative_path(); folder = folder.parent_path()) {
    if (std::filesystem::exists(folder / ".git", ignored)) return folder;
  }
  return here;
}

/// Relative to the repository's root where possible, as code hosts expect.
std::string uri_of(const std::string& path) {
  std::error_code ignored;
  const std::string file =
      path.starts_with('<') ? path
                            : std::filesystem::absolute(path, ignored).lexically_normal().string();
  const std::string here = source_root().string() + '/';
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
  if (const StackFrame* lead = finding.place()) {
    result["locations"].push_back(sarif_location(*lead));
    Json frames = Json::array();
    for (const auto& frame : finding.stack->frames()) {
      frames.push_back({{"location", sarif_location(*frame)}});
    }
    result["stacks"].push_back({{"frames", frames}});
  }
  return result;
}

/// It leaves out line numbers, so that a finding keeps its identity when code above it changes.
std::uint64_t identity_of(const Finding& finding) {
  std::uint64_t hash = trace::hash_mix(trace::hash_bytes(id(finding.rule)), finding.subject);
  for (const StackFrame* frame : {finding.place(), finding.stack->library_frame()}) {
    if (!frame) continue;
    hash =
        trace::hash_bytes(frame->function, trace::hash_bytes(trace::base_name(frame->file), hash));
    hash = trace::hash_bytes(source_line(*frame), hash);
  }
  return hash;
}

Json sarif_rule(std::string_view rule, const std::string& section) {
  const std::size_t begin = section.find("\n\n") + 2;
  std::string paragraph = section.substr(begin, section.find("\n\n", begin) - begin);
  std::ranges::replace(paragraph, '\n', ' ');
  return {{"id", rule},
          {"name", rule},
          {"shortDescription", {{"text", paragraph.substr(0, paragraph.find_first_of(".:"))}}},
          {"fullDescription", {{"text", paragraph}}},
          {"help", {{"text", section.substr(begin)}, {"markdown", section.substr(begin)}}}};
}

}  // namespace

std::string render_json(const Report& report) {
  Json findings = Json::array();
  for (const Finding& finding : report.findings) {
    Json stack = Json::array();
    for (const auto& frame : finding.stack->frames()) stack.push_back(frame_json(*frame));
    const StackFrame* lead = finding.place();
    const StackFrame* library = finding.stack->library_frame();
    const std::string operator_name = finding.stack->operator_name();
    findings.push_back({{"rule", id(finding.rule)},
                        {"level", name(finding.level)},
                        {"message", finding.message},
                        {"consequence", finding.consequence},
                        {"help", finding.help},
                        {"count", finding.count},
                        {"ranks", finding.ranks},
                        {"location", lead ? frame_json(*lead) : Json()},
                        {"library", library ? frame_json(*library) : Json()},
                        {"operator", operator_name.empty() ? Json() : Json(operator_name)},
                        {"stack", stack}});
  }
  Json json{{"version", 1}, {"findings", findings}};
  json.update(summary_json(report));
  return dump(json);
}

std::string render_sarif(const Report& report, std::string_view tool_version,
                         std::string (*manual)(std::string_view rule)) {
  Json rules = Json::array();
  for (const std::string_view rule : rule_ids) rules.push_back(sarif_rule(rule, manual(rule)));
  Json run;
  run["tool"]["driver"] = {
      {"name", "stepgraph-check"}, {"version", tool_version}, {"rules", rules}};
  run["invocations"].push_back(
      {{"executionSuccessful", report.exit_code() != 2}, {"exitCode", report.exit_code()}});
  run["results"] = Json::array();
  std::map<std::uint64_t, int> repeats;
  for (const Finding& finding : report.findings) {
    Json result = sarif_result(finding);
    const std::uint64_t identity = identity_of(finding);
    result["partialFingerprints"]["primaryLocationLineHash"] =
        fmt::format("{:016x}:{}", identity, ++repeats[identity]);
    run["results"].push_back(std::move(result));
  }
  run["properties"] = summary_json(report);
  return dump({{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
               {"version", "2.1.0"},
               {"runs", Json::array({run})}});
}

}  // namespace stepgraph::rules
