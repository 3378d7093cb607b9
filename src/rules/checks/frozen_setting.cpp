// What PyTorch's optimizers and generators hold on the host.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "rules/checks/checks.hpp"
#include "trace/hash.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;

/// The class, and then each `GROUP.NAME=VALUE`.
std::vector<std::string> words_of(const std::string& settings) {
  std::istringstream text{settings};
  return {std::istream_iterator<std::string>{text}, {}};
}

std::string class_of(const trace::Event& optimizer) {
  return optimizer.text.substr(0, optimizer.text.find(' '));
}

}  // namespace

void check_unprepared(const TracedStep& step, Findings& findings) {
  for (const Call& call : step.calls) {
    if (!call.has(trace::flag::unprepared)) continue;
    // In a capture, whatever got as far as its work has been seen to.
    const auto went_on = [&](const Call& later) {
      return later.number > call.number && later.is_operation();
    };
    if (step.captured() &&
        (call.kind != Kind::optimizer_begin || std::ranges::any_of(step.calls, went_on)))
      continue;
    if (call.kind == Kind::optimizer_begin) {
      findings.add(call, {Rule::frozen_value, Level::error,
                          fmt::format("{} is not capturable", class_of(call)),
                          "it may count its steps on the host, so PyTorch refuses to capture it",
                          fmt::format("make it with {}(..., capturable=True)", class_of(call))});
    } else if (call.kind == Kind::random_draw) {
      findings.add(call, {Rule::frozen_value, Level::error,
                          "the step draws from a generator other than the default one",
                          "a graph does not advance it unless it is registered, so PyTorch refuses "
                          "to capture this",
                          "call graph.register_generator_state(generator) before the capture"});
    }
  }
}

bool check_frozen_settings(const Graph& graph,
                           const std::unordered_map<std::uint64_t, std::string>& settings,
                           Findings& findings) {
  if (graph.work->is_self_checking) return false;
  bool has_changed = false;
  for (const auto& [begin, has_work] : graph.work->updates) {
    const auto now = settings.find(begin.handle);
    if (!has_work || now == settings.end() || now->second == begin.text) continue;
    const std::vector<std::string> present = words_of(now->second);
    for (const std::string& then : words_of(begin.text)) {
      const std::string key = then.substr(0, then.find('=') + 1);
      const auto changed = std::ranges::find_if(present, [&](const std::string& word) {
        return !key.empty() && word.starts_with(key) && word != then;
      });
      if (changed == present.end()) continue;
      has_changed = true;
      const std::size_t first = key.find('.') + 1;
      const std::string name = key.substr(first, key.size() - 1 - first);
      findings.add(
          begin, {.rule = Rule::frozen_value,
                  .message = fmt::format("`{}` of {} has changed since the capture", name,
                                         class_of(begin)),
                  .consequence = fmt::format("it is {} now, and the replay uses {}",
                                             changed->substr(key.size()), then.substr(key.size())),
                  .help = "make it a tensor, as in lr=torch.tensor(1e-3, device=\"cuda\"), and "
                          "fill_() that; or use stepgraph.Step",
                  .subject = trace::hash_bytes(name)});
    }
  }
  return has_changed;
}

}  // namespace stepgraph::rules
