#include "step/validate/framework.hpp"

#include <algorithm>

#include "record/graph_reader.hpp"
#include "rules/model/argument_heuristics.hpp"
#include "rules/trace_checker.hpp"

namespace stepgraph::detail {

using rules::Rule;

bool is_own_launch(const trace::Event& event) {
  rules::Call call;
  call.kernel = event.kernel;
  return event.kind == trace::Kind::kernel && rules::is_own_kernel(call);
}

std::vector<rules::Finding> judge_beside_framework(std::span<const trace::Event> events) {
  rules::TraceChecker checker{{.skip_steps = 0, .same_body = true}};
  for (trace::Event event : events) {
    if (!is_own_launch(event)) event.allowed |= rules::bit(Rule::frozen_value);
    checker.add(event);
  }
  std::vector<rules::Finding> findings = checker.finish().findings;
  std::erase_if(findings, [](const rules::Finding& finding) {
    return finding.level != rules::Level::error ||
           (finding.rule != Rule::legacy_stream && finding.rule != Rule::escaped_work &&
            finding.rule != Rule::frozen_value);
  });
  return findings;
}

std::vector<std::uint64_t> strip_addresses(plan::Graph& graph,
                                           const std::function<bool(std::uint64_t)>& is_address) {
  const bool has_collectives = std::ranges::any_of(
      graph.nodes, [](const trace::Event& node) { return node.kernel && node.kernel->is_nccls(); });
  std::vector<std::uint64_t> addresses;
  for (trace::Event& node : graph.nodes) {
    // NCCL gives its host functions a plan, of which each capture has its own.
    if (has_collectives && node.kind == trace::Kind::host_function) node.value = 0;
    node.address = 0;
    node.source = 0;
    if (!is_own_launch(node)) {
      std::ranges::fill(node.arguments, 0);
      continue;
    }
    record::each_word(node, [&](std::uint64_t& word, std::uint32_t) {
      if (word >> 32U == 0 || word >> 48U != 0 || !is_address(word)) return;
      addresses.push_back(word);
      word = 0;
    });
  }
  std::ranges::sort(addresses);
  addresses.erase(std::ranges::unique(addresses).begin(), addresses.end());
  return addresses;
}

}  // namespace stepgraph::detail
