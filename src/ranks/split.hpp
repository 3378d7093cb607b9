// How the ranks of a group divide into sub-groups, on the host.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ranks/channel.hpp"

namespace stepgraph::ranks {

/// A group of a job's ranks, as one of them knows it.
struct Membership {
  std::string name;            ///< On the Channel. That of the whole job is empty.
  int rank = 0;                ///< In the group.
  std::vector<int> job_ranks;  ///< By rank in the group.
  int splits = 0;              ///< How often it has been divided, which names its sub-groups.

  static Membership whole_job(int rank, int size);
};

struct SubGroup {
  Membership membership;
  std::string invitation;  ///< What `invite` returned on its first rank.
};

/// This rank's place among `members`, with no word to the others. Throws UsageError.
Membership select_members(const Membership& parent, const std::vector<int>& members);

/// All ranks of `parent` call this together, and have then joined their sub-groups on the Channel.
/// A group of one joins nothing and invites nobody. If one rank's `members` are wrong, or its
/// `invite` throws, every rank throws UsageError and `parent` stays usable.
SubGroup split(Channel& channel, Membership& parent, const std::vector<int>& members,
               const std::function<std::string()>& invite);

}  // namespace stepgraph::ranks
