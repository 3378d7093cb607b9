#include "plan/schedule.hpp"

#include <algorithm>
#include <bitset>
#include <ctime>
#include <random>

#include "plan/graph.hpp"
#include "support/catch.hpp"

using namespace stepgraph::plan;

namespace {

constexpr std::size_t most_nodes = 120;

std::size_t longest_chain(const Parents& edges) {
  Graph graph;
  for (const auto& parents : edges) graph.add({}, parents, {});
  return extent_of(graph).longest_chain;
}
using Ancestors = std::vector<std::bitset<most_nodes>>;

/// By brute force, with no assumption about the order of the nodes.
Ancestors ancestors_in(const Parents& edges) {
  Ancestors all(edges.size());
  for (Ancestors last; last != all;) {
    last = all;
    for (std::size_t node = 0; node < edges.size(); ++node) {
      for (const std::size_t parent : edges[node]) (all[node] |= all[parent]).set(parent);
    }
  }
  return all;
}

bool conflict(const std::vector<Touch>& a, const std::vector<Touch>& b) {
  if (std::ranges::none_of(a, &Touch::writes) || std::ranges::none_of(b, &Touch::writes)) {
    return true;
  }
  return std::ranges::any_of(a, [&](const Touch& x) {
    return std::ranges::any_of(b, [&](const Touch& y) {
      return (x.writes || y.writes) && x.begin < y.end && y.begin < x.end;
    });
  });
}

bool keeps_every_order(const Work& work, const Parents& edges) {
  const Ancestors before = ancestors_in(work.parents);
  const Ancestors after = ancestors_in(edges);
  for (std::size_t b = 0; b < edges.size(); ++b) {
    if (after[b][b]) return false;
    for (std::size_t a = 0; a < b; ++a) {
      if (before[b][a] && !after[b][a] && conflict(work.touches[a], work.touches[b])) return false;
    }
  }
  return true;
}

/// Mostly one stream, with a few forks, joins and undeclared nodes.
Work random_work(unsigned seed) {
  std::mt19937 random{seed};
  const std::uint64_t memory = 16U << (seed % 9);
  const unsigned rarely = 8U << (seed % 5);
  Work work;
  for (std::size_t node = 0, count = 1 + random() % most_nodes; node < count; ++node) {
    auto& parents = work.parents.emplace_back();
    if (node > 0) parents.push_back(random() % rarely == 0 ? random() % node : node - 1);
    if (node > 1 && random() % rarely == 0 && parents[0] > 0) {
      parents.push_back(random() % parents[0]);
    }
    auto& touches = work.touches.emplace_back();
    for (auto left = random() % rarely == 0 ? 0 : 1 + random() % 4; left > 0; --left) {
      const std::uint64_t begin = random() % memory;
      touches.push_back({begin, begin + 1 + random() % 12, touches.empty() || random() % 4 == 0});
    }
  }
  return work;
}

Work one_stream(std::vector<std::vector<Touch>> touches) {
  Work work{Parents(touches.size()), std::move(touches)};
  for (std::size_t node = 1; node < work.parents.size(); ++node) work.parents[node] = {node - 1};
  return work;
}

Touch reads(std::uint64_t byte) { return {byte, byte + 1, false}; }
Touch writes(std::uint64_t byte) { return {byte, byte + 1, true}; }

Work round_robin(std::size_t nodes, std::size_t tensors) {
  std::vector<std::vector<Touch>> touches;
  touches.reserve(nodes);
  for (std::size_t i = 0; i < nodes; ++i) touches.push_back({reads(0), writes(1 + i % tensors)});
  return one_stream(std::move(touches));
}

}  // namespace

TEST_CASE("a schedule keeps every read-write and write-write order") {
  std::size_t shortened = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    const Work work = random_work(seed);
    for (const Order order : {Order::as_written, Order::by_data, Order::contrary}) {
      const Parents edges = schedule(work, order);
      REQUIRE(keeps_every_order(work, edges));
      REQUIRE(keeps_orders(work, edges));
    }
    const Parents edges = schedule(work, Order::by_data);
    shortened += longest_chain(edges) < longest_chain(work.parents) ? 1 : 0;
    const Ancestors before = ancestors_in(work.parents);
    const Ancestors after = ancestors_in(edges);
    for (std::size_t node = 0; node < edges.size(); ++node) {
      REQUIRE((after[node] & ~before[node]).none());  // What ran side by side still does.
    }
  }
  CHECK(shortened > 500);
}

TEST_CASE("the check of the final edges notices any that is lost") {
  std::size_t broken = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    const Work work = random_work(seed);
    Parents edges = schedule(work, Order::by_data);
    auto& parents = edges[seed % edges.size()];
    if (parents.empty()) continue;
    parents.erase(parents.begin() + static_cast<std::ptrdiff_t>(seed % parents.size()));
    if (keeps_every_order(work, edges)) continue;
    ++broken;
    REQUIRE_FALSE(keeps_orders(work, edges));
  }
  CHECK(broken > 300);
}

TEST_CASE("readers run side by side between writers") {
  const Work work = one_stream(
      {{writes(0)}, {reads(0), writes(1)}, {reads(0), writes(2)}, {writes(0)}, {writes(9)}});
  CHECK(schedule(work, Order::by_data) == Parents{{}, {0}, {0}, {2, 1}, {}});
  CHECK(schedule(work, Order::contrary) == Parents{{4}, {2}, {0}, {1}, {}});
}

TEST_CASE("a node that declares no write is a barrier") {
  const auto middle = GENERATE(std::vector<Touch>{}, std::vector{reads(7)});
  const Work work = one_stream({{writes(0)}, {writes(1)}, middle, {writes(2)}, {writes(3)}});
  CHECK(schedule(work, Order::by_data) == Parents{{}, {}, {0, 1}, {2}, {2}});
}

TEST_CASE("independent tensors become branches of a bounded number") {
  CHECK(longest_chain(schedule(round_robin(512, 8), Order::by_data)) == 64);
  CHECK(longest_chain(schedule(round_robin(512, 512), Order::by_data)) == 32);
}

TEST_CASE("100000 nodes are scheduled and checked in about linear time", "[alone]") {
  const std::size_t tensors = GENERATE(1, 8, 100'000);
  const auto seconds_for = [&](std::size_t nodes) {
    const Work work = round_robin(nodes, tensors);
    const std::clock_t began = std::clock();
    CHECK(keeps_orders(work, schedule(work, Order::by_data)));
    return static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC;
  };
  const double small = seconds_for(10'000);
  const double large = seconds_for(100'000);
  WARN(tensors << " tensors: " << small << " s for 10,000 nodes, " << large << " s for 100,000");
  CHECK(large < 40 * small);  // Quadratic work would take 100 times as long.
}

TEST_CASE("nodes are ordered by their edges however they are listed", "[plan]") {
  CHECK(in_order_of_edges({{3}, {0, 2}, {3}, {}}) == std::vector<std::size_t>{3, 0, 2, 1});
  CHECK(in_order_of_edges({{}, {}, {0}}) == std::vector<std::size_t>{0, 1, 2});
}

TEST_CASE("an operation of several nodes is one in a graph's outline", "[plan]") {
  Graph graph;
  Graph::Note later;
  later.part_of = 1;
  Graph::Note inner;
  inner.is_inner = true;
  graph.add({}, {}, {});
  graph.add({}, {0}, {});
  graph.add({}, {0, 1}, later);
  graph.add({}, {2}, {});
  graph.add({}, {}, inner);
  CHECK(Outline{graph, graph.parents}.parents == Parents{{}, {0}, {1}, {}});
  CHECK(extent_of(graph).nodes == 4);
}
