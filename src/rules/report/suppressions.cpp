#include "rules/report/suppressions.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <sstream>
#include <stdexcept>

namespace stepgraph::rules {
namespace {

std::string lowered(std::string word) {
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return word;
}

}  // namespace

void Suppressions::read(const std::string& text, const std::string& name) {
  std::istringstream lines{text};
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    const auto malformed = [&](const std::string& reason) {
      return std::runtime_error{fmt::format("{}:{}: {}", name, number, printable(reason))};
    };
    std::istringstream words{line.substr(0, line.find('#'))};
    std::string rule;
    std::string place;
    if (!(words >> rule)) continue;
    rule = lowered(rule);
    std::getline(words >> std::ws, place);
    place.erase(place.find_last_not_of(" \t\r") + 1);
    if (rule == "version") {
      if (place != "1") throw malformed("this release reads version 1, not `" + place + '`');
      continue;
    }
    Entry entry{parse_rule(rule), place, false, 0,
                fmt::format("{}:{}: {} {}", name, number, rule, place)};
    if (!entry.rule && rule != "*") throw malformed("there is no rule `" + rule + '`');
    constexpr std::string_view function_prefix = "function:";
    if (lowered(place).starts_with(function_prefix)) {
      entry.names_function = true;
      entry.glob = place.substr(function_prefix.size());
      entry.glob.erase(0, entry.glob.find_first_not_of(" \t"));
    } else if (const auto colon = place.rfind(':'); colon != place.npos) {
      const char* end = place.data() + place.size();
      if (std::from_chars(&place[colon + 1], end, entry.line).ptr != end || entry.line == 0) {
        throw malformed("`" + place.substr(colon + 1) + "` is not a line number");
      }
      entry.glob.resize(colon);
    }
    if (entry.glob.empty())
      throw malformed("expected FILE, FILE:LINE or function:NAME after the rule");
    entries_.push_back(std::move(entry));
  }
}

bool Suppressions::Entry::matches(const Finding& finding) const {
  if (rule && rule != finding.rule) return false;
  const std::string tail = (names_function ? "*::" : "*/") + glob;
  return std::ranges::any_of(finding.stack->frames(), [&](const trace::FramePtr& frame) {
    const std::string& file = frame->file.empty() ? frame->module : frame->file;
    const char* subject = (names_function ? frame->function : file).c_str();
    return (line == 0 || line == frame->line) &&
           (fnmatch(glob.c_str(), subject, 0) == 0 || fnmatch(tail.c_str(), subject, 0) == 0);
  });
}

void Suppressions::apply(Report& report) const {
  for (const Entry& entry : entries_) {
    if (std::ranges::none_of(report.findings, [&](const Finding& f) { return entry.matches(f); })) {
      report.stale_suppressions.push_back(entry.origin);
    }
  }
  report.suppressed += std::erase_if(report.findings, [&](const Finding& finding) {
    return std::ranges::any_of(entries_,
                               [&](const Entry& entry) { return entry.matches(finding); });
  });
}

}  // namespace stepgraph::rules
