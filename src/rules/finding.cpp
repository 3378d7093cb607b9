#include "rules/finding.hpp"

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
  std::ranges::stable_sort(listed, {}, &Finding::level);
  return listed;
}

}  // namespace stepgraph::rules
