#include "rules/discovery/loop.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "rules/model/step_history.hpp"
#include "rules/thresholds.hpp"
#include "trace/hash.hpp"

namespace stepgraph::rules {
namespace {

using trace::Event;
using trace::Kind;
using Addresses = std::unordered_set<std::uint64_t>;

/// The calls after one occurrence of an anchor, up to and including the next.
struct Period {
  std::size_t begin = 0;
  std::size_t end = 0;

  auto indices() const { return std::views::iota(begin, end); }
};

struct Candidate {
  Token anchor = 0;
  std::unordered_map<Token, std::size_t> regular;  // How often each comes in a typical period.
  Period typical;
  Period another;
};

std::vector<std::uint64_t> addresses_in(const Event& call) {
  std::vector<std::uint64_t> words{call.address, call.source};
  const std::size_t end =
      std::min<std::size_t>(call.arguments.size(), threshold::linking_argument_bytes);
  for (std::size_t at = 0; at < end; at += 8) words.push_back(word_at(call.arguments, at));
  // Device buffers are aligned, and few host objects are to this degree.
  std::erase_if(words,
                [](std::uint64_t word) { return word >> 32 == 0 || word >> 48 || word % 256; });
  return words;
}

class Search {
 public:
  explicit Search(std::span<const Event* const> calls) : calls_{calls} {
    for (const Event* call : calls) {
      tokens_.push_back(token_of(*call).value_or(0));
      positions_[tokens_.back()].push_back(tokens_.size() - 1);
    }
  }

  std::optional<Candidate> best() const {
    std::vector<Candidate> candidates;
    for (const Token anchor : anchors()) {
      if (auto candidate = measure(anchor)) candidates.push_back(std::move(*candidate));
    }
    std::ranges::sort(candidates, {}, [&](const Candidate& c) {
      return std::tuple{c.regular.size(), -std::ssize(positions_.at(c.anchor)), starts(c)};
    });
    if (candidates.empty()) return std::nullopt;
    const Candidate* best = &candidates.front();
    for (const Candidate& candidate : candidates) {
      if (is_better(candidate, *best)) best = &candidate;
    }
    return *best;
  }

  Loop cut(const Candidate& loop, const std::unordered_map<Token, std::size_t>& first_seen) const {
    std::vector<std::size_t> cycle;
    for (const std::size_t i : loop.typical.indices()) {
      if (loop.regular.contains(tokens_[i])) cycle.push_back(i);
    }
    // The step starts with the oldest token, at the place where the youngest one precedes it.
    const auto before = [&](std::size_t i) { return cycle[(i + cycle.size() - 1) % cycle.size()]; };
    const std::size_t start =
        std::ranges::min(std::views::iota(std::size_t{0}, cycle.size()), {}, [&](std::size_t i) {
          return std::pair{first_seen.at(tokens_[cycle[i]]), ~first_seen.at(tokens_[before(i)])};
        });
    Loop found{tokens_[cycle[start]],       loop.anchor,
               tokens_[before(start)],      0,
               loop.regular.size(),         0,
               calls_[cycle[start]]->stack, calls_[before(start)]->stack,
               repeats_its_data(loop)};
    for (std::size_t i = 0; i < cycle.size(); ++i) {
      if (i < start && tokens_[cycle[i]] == found.last) ++found.lasts_after_anchor;
      if (calls_[cycle[i]]->is_operation()) ++found.operations;
    }
    return found;
  }

 private:
  /// `candidate` is at least as varied as `best`.
  bool is_better(const Candidate& candidate, const Candidate& best) const {
    const auto inner = candidate.regular.find(best.anchor);
    const bool holds_best = inner != candidate.regular.end();
    // Of two loops that are equally varied, the later one is the one that the program came for.
    if (candidate.regular.size() == best.regular.size()) {
      return !holds_best && starts(candidate) > starts(best);
    }
    const bool encloses = holds_best && inner->second > 1;
    return !encloses || !repeats_its_data(best) || adds_an_update(candidate, best);
  }

  std::size_t starts(const Candidate& loop) const { return positions_.at(loop.anchor).front(); }

  /// Tokens that come equally often usually share a period, so two of each count are enough.
  std::vector<Token> anchors() const {
    std::map<std::size_t, std::map<std::size_t, Token>> by_count;
    for (const auto& [token, at] : positions_) {
      if (at.size() >= threshold::loop_iterations && calls_[at[0]]->is_operation()) {
        by_count[at.size()][at[0]] = token;
      }
    }
    std::vector<Token> chosen;
    for (const auto& [count, by_position] : by_count) {
      chosen.push_back(by_position.begin()->second);
      if (by_position.size() > 1) chosen.push_back(by_position.rbegin()->second);
    }
    return chosen;
  }

  std::optional<Candidate> measure(Token anchor) const {
    const std::vector<std::size_t>& at = positions_.at(anchor);
    const std::size_t samples = std::min<std::size_t>(at.size() - 1, threshold::sampled_periods);
    std::vector<Period> periods;
    std::map<std::pair<Token, std::size_t>, std::size_t> agreeing;
    for (std::size_t sample = 0; sample < samples; ++sample) {
      // Spread out but irregular, so as not to fall in step with logging.
      const std::size_t stride = (at.size() - 1) / samples;
      const std::size_t i = sample * stride + trace::hash_mix(0, sample) % stride;
      periods.push_back({at[i] + 1, at[i + 1] + 1});
      for (const auto& entry : count(periods.back())) ++agreeing[entry];
    }
    Candidate candidate{anchor, {}, {}, {}};
    for (const auto& [entry, periods_agreeing] : agreeing) {
      if (static_cast<double>(periods_agreeing) >=
          threshold::regular_share * static_cast<double>(samples))
        candidate.regular.insert(entry);
    }
    std::erase_if(periods, [&](const Period& period) {
      auto counts = count(period);
      return std::ranges::any_of(candidate.regular, [&](const auto& entry) {
        return counts[entry.first] != entry.second;
      });
    });
    if (periods.size() < 2) return std::nullopt;
    std::ranges::sort(periods, {},
                      [](const Period& p) { return std::pair{p.end - p.begin, p.begin}; });
    candidate.typical = periods[0];
    candidate.another = periods[1];
    return candidate;
  }

  std::unordered_map<Token, std::size_t> count(const Period& period) const {
    std::unordered_map<Token, std::size_t> counts;
    for (const std::size_t i : period.indices()) ++counts[tokens_[i]];
    return counts;
  }

  /// Steps and micro-steps work on the same data again. A model's layers each have their own.
  bool repeats_its_data(const Candidate& loop) const {
    const auto addresses = [&](const Period& period) {
      Addresses all;
      for (const std::size_t i : period.indices()) {
        for (const std::uint64_t address : addresses_in(*calls_[i])) all.insert(address);
      }
      return all;
    };
    const Addresses some = addresses(loop.typical);
    const Addresses others = addresses(loop.another);
    const auto shared = std::ranges::count_if(some, [&](auto a) { return others.contains(a); });
    return static_cast<double>(shared) >=
           threshold::same_data_share * static_cast<double>(some.size());
  }

  /// Logging and evaluation end in a read by the host, which all their work leads up to. An update
  /// has kernels of its own whose results stay on the device.
  bool adds_an_update(const Candidate& outer, const Candidate& inner) const {
    std::unordered_set<std::uint64_t> inner_types;
    for (const std::size_t i : inner.typical.indices())
      inner_types.insert(operation_type(*calls_[i]));
    Addresses read_by_host;
    std::size_t kept_on_device = 0;
    std::size_t repeated = 0;
    std::size_t kernels = 0;
    // The period is cut at its anchor. Begin it at an inner iteration, to keep the rest in order.
    std::vector<std::size_t> order(outer.typical.end - outer.typical.begin);
    std::iota(order.begin(), order.end(), outer.typical.begin);
    std::ranges::rotate(
        order, std::ranges::find(order, inner.anchor, [&](std::size_t i) { return tokens_[i]; }));
    for (const std::size_t i : order | std::views::reverse) {
      const Event& call = *calls_[i];
      if (!outer.regular.contains(tokens_[i]) || inner.regular.contains(tokens_[i])) continue;
      if (call.kind == Kind::copy && call.memory != trace::Memory::device) {
        read_by_host.insert(call.source);
      } else if (call.kind == Kind::kernel) {
        ++kernels;
        const auto used = addresses_in(call);
        const bool feeds_host =
            std::ranges::any_of(used, [&](auto address) { return read_by_host.contains(address); });
        if (feeds_host) read_by_host.insert(used.begin(), used.end());
        if (inner_types.contains(operation_type(call))) {
          ++repeated;
        } else if (!feeds_host) {
          ++kept_on_device;
        }
      }
    }
    if (read_by_host.empty()) return kernels > 0;
    return kept_on_device > 0 && 2 * repeated <= kernels;
  }

  std::span<const Event* const> calls_;
  std::vector<Token> tokens_;
  std::unordered_map<Token, std::vector<std::size_t>> positions_;
};

}  // namespace

std::optional<Token> token_of(const Event& event) {
  const bool counts = event.is_operation() || event.kind == Kind::synchronize ||
                      event.kind == Kind::event_record || event.kind == Kind::event_wait ||
                      event.kind == Kind::allocate || event.kind == Kind::free;
  if (!counts) return std::nullopt;
  return trace::hash_mix(operation_type(event), event.stack->path());
}

std::optional<Loop> find_loop(std::span<const Event* const> calls,
                              const std::unordered_map<Token, std::size_t>& first_seen) {
  const Search search{calls};
  const auto best = search.best();
  return best ? std::optional{search.cut(*best, first_seen)} : std::nullopt;
}

}  // namespace stepgraph::rules
