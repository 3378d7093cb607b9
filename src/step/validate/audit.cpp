#include "step/validate/audit.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "rules/model/traced_step.hpp"

namespace stepgraph::detail {
namespace {

using rules::Rule;
using trace::Event;

bool is_same(const Event& a, const Event& b) {
  const auto contents = [](const Event& e) {
    return std::tuple{e.kind,  e.kernel ? e.kernel->handle : e.handle, e.grid,  e.block, e.bytes,
                      e.value, e.is_operation() ? e.address : 0,       e.source};
  };
  return contents(a) == contents(b) && a.arguments == b.arguments;
}

std::vector<Event> operations_of(const plan::Graph& graph) {
  std::vector<Event> operations;
  std::ranges::copy_if(graph.nodes, std::back_inserter(operations), &Event::is_operation);
  return operations;
}

/// The first node that has other dependencies, or that does no work and has changed.
const Event* first_rewired(const plan::Outline& before, const plan::Outline& after) {
  for (std::size_t i = 0; i < after.nodes.size(); ++i) {
    const Event& node = *after.nodes[i];
    if (i >= before.nodes.size() || after.parents[i] != before.parents[i] ||
        (!node.is_operation() && !is_same(node, *before.nodes[i]))) {
      return &node;
    }
  }
  return before.nodes.size() > after.nodes.size() ? before.nodes.back() : nullptr;
}

}  // namespace

bool are_identical(const plan::Graph& before, const plan::Graph& after) {
  return before.parents == after.parents && before.scheduled == after.scheduled &&
         std::ranges::equal(before.nodes, after.nodes, is_same);
}

std::vector<rules::Finding> compare_graphs(const plan::Graph& before, const plan::Graph& after,
                                           std::span<const rules::AddressRange> memory) {
  std::vector<rules::Finding> findings;
  if (!std::ranges::equal(before.nodes, after.nodes, is_same)) {
    findings = rules::compare_operations(operations_of(before), operations_of(after), memory);
  }
  const auto waives_work = [](const Event& node) {
    return (node.allowed & rules::bit(Rule::changing_work)) != 0;
  };
  const Event* rewired = first_rewired({before, before.parents}, {after, after.parents});
  // Other declarations give another schedule, though the work is the same.
  if (rewired == nullptr &&
      (before.scheduled != before.parents || after.scheduled != after.parents)) {
    rewired = first_rewired({before, before.scheduled}, {after, after.scheduled});
  }
  if (rewired == nullptr || std::ranges::any_of(before.nodes, waives_work) ||
      std::ranges::any_of(after.nodes, waives_work) ||
      std::ranges::count(findings, Rule::changing_work, &rules::Finding::rule) > 0) {
    return findings;
  }
  const std::string what = rewired->is_operation() ? rules::describe(*rewired) : "a node";
  findings.insert(findings.begin(),
                  {.rule = Rule::changing_work,
                   .message = what + " waits for other work than it did when it was captured",
                   .consequence = "every replay would keep the order that was captured",
                   .help = "fork and join streams in the same way in every step",
                   .stack = rewired->stack});
  return findings;
}

void add_sources(plan::Graph& graph, std::span<const Event> calls) {
  const auto key = [](const Event& e) {
    return std::pair{e.kind, e.kernel ? std::string_view{e.kernel->name} : std::string_view{}};
  };
  std::map<decltype(key(Event{})), std::vector<const Event*>> unclaimed;
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    unclaimed[key(*call)].push_back(&*call);
  }
  for (Event& node : graph.nodes) {
    const auto candidates = unclaimed.find(key(node));
    if (candidates == unclaimed.end() || candidates->second.empty()) continue;
    const Event& call = *candidates->second.back();
    candidates->second.pop_back();
    node.stack = call.stack;
    node.allowed |= call.allowed;
    if (!node.kernel || call.arguments.size() != node.arguments.size()) continue;
    auto kernel = std::make_shared<trace::Kernel>(*node.kernel);
    kernel->fields = call.kernel->fields;
    node.kernel = std::move(kernel);
  }
}

}  // namespace stepgraph::detail
