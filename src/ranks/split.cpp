#include "ranks/split.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "trace/hash.hpp"

namespace stepgraph::ranks {
namespace {

/// Short enough for a statement, and different for different lists.
std::string list_text(const std::vector<int>& members) {
  constexpr std::size_t most_shown = 200;
  const std::string text = fmt::format("{{{}}}", fmt::join(members, ", "));
  if (text.size() <= most_shown) return text;
  return fmt::format("{}...}} (hash {:x})", text.substr(0, most_shown), trace::hash_bytes(text));
}

std::vector<std::string> exchange_lists(Channel& channel, const Membership& parent,
                                        const std::string& own) {
  const std::string verb = "makes the sub-group ";
  std::vector<std::string> lists = channel.gather(verb + own, parent.name);
  for (std::size_t rank = 0; rank < lists.size(); ++rank) {
    if (!lists[rank].starts_with(verb)) {
      throw RankError{fmt::format("the ranks are out of step: this one {}{}, and rank {} {}", verb,
                                  own, parent.job_ranks[rank], lists[rank]),
                      parent.job_ranks[rank]};
    }
    lists[rank].erase(0, verb.size());
  }
  return lists;
}

}  // namespace

Membership Membership::whole_job(int rank, int size) {
  Membership all{.name = "", .rank = rank, .job_ranks = std::vector<int>(size)};
  std::iota(all.job_ranks.begin(), all.job_ranks.end(), 0);
  return all;
}

Membership select_members(const Membership& parent, const std::vector<int>& members) {
  const auto refuse = [&](const std::string& why) {
    throw UsageError{
        fmt::format("rank {} lists the sub-group {}, {}", parent.rank, list_text(members), why)};
  };
  Membership own;
  std::set<int> seen;
  for (const int member : members) {
    if (member < 0 || member >= std::ssize(parent.job_ranks)) {
      refuse(fmt::format("but a group of {} has no rank {}", parent.job_ranks.size(), member));
    }
    if (!seen.insert(member).second) refuse(fmt::format("which has rank {} twice", member));
    if (member == parent.rank) own.rank = static_cast<int>(own.job_ranks.size());
    own.job_ranks.push_back(parent.job_ranks[member]);
  }
  if (!seen.contains(parent.rank)) refuse("which it is not in");
  return own;
}

// The lists divide the parent if each rank's members list what it does. A second round makes any
// rank's objection everyone's.
SubGroup split(Channel& channel, Membership& parent, const std::vector<int>& members,
               const std::function<std::string()>& invite) {
  constexpr char accepts = '+';
  const std::string own = list_text(members);
  const std::vector<std::string> lists = exchange_lists(channel, parent, own);
  const std::string name = fmt::format(
      "{:x}", trace::hash_bytes(fmt::format("{}/{}/{}", parent.name, parent.splits++, own)));
  const int size = static_cast<int>(members.size());
  SubGroup group;
  std::string answer{accepts};
  try {
    group.membership = select_members(parent, members);
    for (const int member : members) {
      if (lists[member] == own) continue;
      throw UsageError{fmt::format("rank {} lists the sub-group {}, but rank {} lists {}",
                                   parent.rank, own, member, lists[member])};
    }
    group.membership.name = name;
    if (size > 1 && group.membership.rank == 0) answer += invite();
    // Before the second round, so that the hub knows every member once any can speak.
    if (size > 1) channel.join(name, group.membership.rank, size);
  } catch (const Error& error) {
    answer = fmt::format("-{}", error.what());
  }
  const std::vector<std::string> answers = channel.gather(answer, parent.name);
  for (const std::string& other : answers) {
    if (other.starts_with(accepts)) continue;
    channel.leave(name);
    throw UsageError{other.substr(other.empty() ? 0 : 1)};
  }
  group.invitation = answers[members.front()].substr(1);
  return group;
}

}  // namespace stepgraph::ranks
