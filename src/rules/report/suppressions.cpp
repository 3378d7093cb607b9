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

std::string with_line_feeds(std::string text) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  return text;
}

/// `train.py:88 in update()`, as a report prints it, becomes `train.py:88`.
std::string without_function(std::string place) {
  if (place.starts_with("--> ")) place.erase(0, 4);
  const std::size_t in = place.rfind(" in ");
  const bool names_function = place.ends_with("()") || place.ends_with('>');
  return in != place.npos && names_function ? place.substr(0, in) : place;
}

}  // namespace

void Suppressions::read(const std::string& text, const std::string& name) {
  std::istringstream lines{with_line_feeds(text)};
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
    const std::string origin = fmt::format("{}:{}: {} {}", name, number, rule, place);
    place = without_function(place);
    Entry entry{parse_rule(rule), place, false, 0, origin};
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
    } else if (const auto plus = place.rfind("+0x"); plus != place.npos) {
      const char* end = place.data() + place.size();
      if (std::from_chars(&place[plus + 3], end, entry.offset, 16).ptr == end)
        entry.glob.resize(plus);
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
    return (line == 0 || line == frame->line) && (offset == 0 || offset == frame->offset) &&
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
