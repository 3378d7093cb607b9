#include "ranks/rounds.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace stepgraph::ranks {
namespace {

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr std::ptrdiff_t most_named = 16;
  const std::ptrdiff_t more = std::max<std::ptrdiff_t>(std::ssize(ranks) - most_named, 0);
  return fmt::format("rank{} {}{}", ranks.size() > 1 ? "s" : "",
                     fmt::join(ranks.begin(), ranks.end() - more, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

constexpr auto has_spoken = [](const auto& seat) { return !seat.second.said.empty(); };
constexpr auto has_left = [](const auto& seat) { return seat.second.left; };

}  // namespace

Rounds::Rounds(int size, Seconds deadline) : size_{size}, deadline_{deadline} {
  for (int rank = 0; rank < size; ++rank) join(rank, "", rank, size);
}

void Rounds::join(int rank, const std::string& group, int place, int size) {
  if (place < 0 || place >= size || size > size_) return;
  Table& table = tables_[group];
  if (table.seats.empty()) table.size = size;
  if (table.size == size) table.seats[rank].place = place;
}

void Rounds::leave(int rank, const std::string& group) {
  const auto table = tables_.find(group);
  if (table == tables_.end() || !table->second.seats.contains(rank)) return;
  table->second.seats[rank].left = true;
  if (std::ranges::all_of(table->second.seats, has_left)) tables_.erase(table);
}

void Rounds::leave_all(int rank) {
  for (auto table = tables_.begin(); table != tables_.end();) leave(rank, (table++)->first);
}

void Rounds::say(int rank, const std::string& group, const std::string& statement) {
  const auto table = tables_.find(group);
  if (table == tables_.end() || !table->second.seats.contains(rank)) return;
  table->second.seats[rank].said.push_back(statement);
  if (!table->second.began) table->second.began = Clock::now();
}

std::vector<Rounds::Finished> Rounds::take_finished() {
  std::vector<Finished> rounds;
  for (auto& [name, table] : tables_) {
    if (!table.began || std::ranges::count_if(table.seats, has_spoken) != table.size) continue;
    Finished& round = rounds.emplace_back();
    round.statements.resize(table.seats.size());
    for (auto& [rank, seat] : table.seats) {
      round.ranks.push_back(rank);
      round.statements[seat.place] = std::move(seat.said.front());
      seat.said.pop_front();
    }
    table.began.reset();
    if (std::ranges::any_of(table.seats, has_spoken)) table.began = Clock::now();
  }
  return rounds;
}

std::vector<int> Rounds::find_stragglers(const Table& table) const {
  std::map<int, const Table*> waits_at;
  for (const auto& [name, other] : tables_) {
    for (const auto& seat : other.seats) {
      if (has_spoken(seat)) waits_at[seat.first] = &other;
    }
  }
  std::set<int> stragglers;
  std::set<const Table*> seen{&table};
  for (std::vector<const Table*> open{&table}; !open.empty();) {
    const Table* next = open.back();
    open.pop_back();
    for (const auto& seat : next->seats) {
      if (has_spoken(seat)) continue;
      const auto other = waits_at.find(seat.first);
      if (other == waits_at.end()) {
        stragglers.insert(seat.first);
      } else if (seen.insert(other->second).second) {
        open.push_back(other->second);
      }
    }
  }
  return {stragglers.begin(), stragglers.end()};
}

std::optional<RankError> Rounds::find_failure(const char* verb) const {
  constexpr Seconds usual_wait{0.2};  // A shorter one is not worth a search of every group.
  bool has_searched = false;
  for (const auto& [name, table] : tables_) {
    if (!table.began) continue;
    std::vector<int> silent;
    for (const auto& [rank, seat] : table.seats) {
      if (!seat.said.empty()) continue;
      silent.push_back(rank);
      if (!seat.left) continue;
      return RankError{fmt::format("rank {} has ended, and the others still wait for it", rank),
                       rank};
    }
    const Seconds waited = Clock::now() - *table.began;
    const bool is_late = waited >= deadline_;
    if (silent.empty() || (!is_late && (waited < usual_wait || has_searched))) continue;
    has_searched = true;
    const std::vector<int> stragglers = find_stragglers(table);
    if (stragglers.empty()) {
      return RankError{fmt::format("the ranks are out of step: they wait for each other in "
                                   "different groups, one of which lacks {}",
                                   name_ranks(silent)),
                       silent.front()};
    }
    if (!is_late) continue;
    return RankError{
        fmt::format("{} did not {} within {:g} s", name_ranks(stragglers), verb, deadline_.count()),
        stragglers.front()};
  }
  return std::nullopt;
}

bool Rounds::goes_on_without_rank_0() const {
  return std::ranges::any_of(tables_, [](const auto& table) {
    const auto& seats = table.second.seats;
    return !seats.contains(0) && std::ranges::none_of(seats, has_left);
  });
}

}  // namespace stepgraph::ranks
