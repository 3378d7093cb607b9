#include "rules/report/finding.hpp"

#include <algorithm>

namespace stepgraph::rules {

Findings::Key Findings::key_of(const Finding& finding) {
  const std::uint64_t place = finding.cause ? fingerprint(*finding.cause) : finding.stack->origin();
  return {finding.rule, finding.level, place, finding.subject};
}

void Findings::add(const trace::Event& at, Finding finding) {
  if (at.has(trace::flag::muted) || (at.allowed & bit(finding.rule)) != 0) return;
  finding.stack = at.stack;
  add(std::move(finding));
}

void Findings::add(Finding finding) {
  const auto [entry, is_new] = index_.try_emplace(key_of(finding), findings_.size());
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
  unclear_.insert(others.unclear_.begin(), others.unclear_.end());
}

bool Findings::has_error_at(const trace::Event& call) const {
  return std::ranges::any_of(findings_, [&](const Finding& finding) {
    return finding.level == Level::error && finding.stack->origin() == call.stack->origin();
  });
}

bool Findings::has_error() const {
  return std::ranges::find(findings_, Level::error, &Finding::level) != findings_.end();
}

std::vector<Finding> Findings::list() const {
  std::vector<Finding> listed;
  for (const Finding& finding : findings_) {
    const auto [rule, level, place, subject] = key_of(finding);
    const auto error = index_.lower_bound({rule, Level::error, place, 0});
    const bool has_error_here =
        error != index_.end() &&
        error->first == Key{rule, Level::error, place, std::get<3>(error->first)};
    if (level == Level::error || !has_error_here) listed.push_back(finding);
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
