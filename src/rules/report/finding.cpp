#include "rules/report/finding.hpp"

#include <algorithm>

namespace stepgraph::rules {

void Findings::add(const trace::Event& at, Finding finding) {
  if (at.has(trace::flag::muted) || (at.allowed & bit(finding.rule)) != 0) return;
  finding.stack = at.stack;
  add(std::move(finding));
}

void Findings::add(Finding finding) {
  const auto [entry, is_new] = index_.try_emplace(
      {finding.rule, finding.level, finding.stack->neighborhood()}, findings_.size());
  if (is_new) {
    findings_.push_back(std::move(finding));
    return;
  }
  Finding& known = findings_[entry->second];
  known.count += finding.count;
  for (const int rank : finding.ranks) {
    const auto place = std::ranges::lower_bound(known.ranks, rank);
    if (place == known.ranks.end() || *place != rank) known.ranks.insert(place, rank);
  }
}

void Findings::add(const Findings& others) {
  for (const Finding& finding : others.findings_) add(finding);
}

bool Findings::has_error() const {
  return std::ranges::find(findings_, Level::error, &Finding::level) != findings_.end();
}

std::vector<Finding> Findings::list() const {
  std::vector<Finding> listed;
  for (const Finding& finding : findings_) {
    if (finding.level == Level::error ||
        !index_.contains({finding.rule, Level::error, finding.stack->neighborhood()})) {
      listed.push_back(finding);
    }
  }
  return errors_first(std::move(listed));
}

std::vector<Finding> errors_first(std::vector<Finding> findings) {
  std::vector<Finding> sorted;
  for (const Level level : {Level::error, Level::note}) {
    for (Finding& finding : findings) {
      if (finding.level == level) sorted.push_back(std::move(finding));
    }
  }
  return sorted;
}

}  // namespace stepgraph::rules
