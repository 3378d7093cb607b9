#include "step/profile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "step/holds.hpp"

namespace stepgraph {
namespace {

using Entries = std::vector<Profile::Entry>;

/// Sums entries by name, in the order in which the names first come.
class Totals {
 public:
  explicit Totals(Entries& entries) : entries_{entries} {}

  void add(const std::string& name, double seconds, bool is_critical) {
    const auto [place, is_new] = places_.emplace(name, entries_.size());
    Profile::Entry& entry = is_new ? entries_.emplace_back() : entries_[place->second];
    entry.name = name;
    ++entry.nodes;
    entry.seconds += seconds;
    if (is_critical) entry.critical_seconds += seconds;
  }

 private:
  Entries& entries_;
  std::unordered_map<std::string, std::size_t> places_;
};

std::string table(const char* title, const Entries& entries, double whole) {
  std::string text =
      fmt::format("\n{:>19} {:>12} {:>6}  {}\n", "on critical path", "in all", "nodes", title);
  for (const auto& [name, nodes, seconds, critical] : entries) {
    text += fmt::format("{:>9.1f} us {:>5.1f}% {:>9.1f} us {:>6}  {}\n", 1e6 * critical,
                        whole > 0 ? 100 * critical / whole : 0, 1e6 * seconds, nodes,
                        name.empty() ? "(none)" : name);
  }
  return text;
}

}  // namespace

std::string Profile::text() const {
  return fmt::format("{:.1f} us, with {} nodes on the critical path\n", 1e6 * seconds,
                     critical_path.size()) +
         table("section", sections, seconds) + table("kernel", kernels, seconds) +
         (is_reordered
              ? detail::holds_text(holds)
              : "\nEach stream's work runs in order, because StepOptions::reordering is off.\n");
}

Profile detail::summarize(std::span<const TimedNode> nodes, const plan::Holds* holds) {
  Profile profile;
  profile.is_reordered = holds != nullptr;
  if (nodes.empty()) return profile;
  const auto awaited_by = [&](const TimedNode& node) -> const TimedNode* {
    if (node.parents.empty()) return nullptr;
    return &nodes[std::ranges::max(node.parents, {}, [&](auto at) { return nodes[at].end; })];
  };
  const auto time_of = [&](const TimedNode& node) {
    const TimedNode* awaited = awaited_by(node);
    return std::max(0., node.end - (awaited != nullptr ? awaited->end : 0));
  };

  std::vector<bool> is_critical(nodes.size());
  std::vector<PathNode> path;
  const TimedNode* last = &*std::ranges::max_element(nodes, {}, &TimedNode::end);
  profile.seconds = last->end;
  for (const TimedNode* node = last; node != nullptr; node = awaited_by(*node)) {
    is_critical[node - nodes.data()] = true;
    profile.critical_path.push_back({node->kernel, 1, time_of(*node), time_of(*node)});
    if (node->is_in_body)
      path.push_back({node->node, {node->kernel, node->source}, time_of(*node)});
  }
  std::ranges::reverse(profile.critical_path);
  std::ranges::reverse(path);
  if (holds != nullptr) profile.holds = holds_along(path, *holds);

  Totals sections{profile.sections};
  Totals kernels{profile.kernels};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    sections.add(nodes[i].section, time_of(nodes[i]), is_critical[i]);
    kernels.add(nodes[i].kernel, time_of(nodes[i]), is_critical[i]);
  }
  std::ranges::stable_sort(profile.kernels, std::greater{}, &Profile::Entry::critical_seconds);
  return profile;
}

}  // namespace stepgraph
