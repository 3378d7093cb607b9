// Ranks as threads, over loopback.
#include "ranks/channel.hpp"

#include <fmt/ranges.h>
#include <sys/socket.h>

#include <functional>

#include "ranks/invitation.hpp"
#include "ranks/split.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

using namespace stepgraph;
using ranks::Channel;
using ranks::Membership;
using ranks::Socket;
using Strings = std::vector<std::string>;

namespace {

struct Job {
  World world_of(int rank) const {
    return {.rank = rank, .size = size, .port = port, .job = "job"};
  }

  /// What each of `ranks` returns from `work`, or the message of its RankError.
  Strings run(const std::vector<int>& ranks,
              const std::function<std::string(Channel&, int)>& work) const {
    std::vector<std::future<std::string>> threads;
    threads.reserve(ranks.size());
    for (const int rank : ranks) {
      threads.push_back(std::async(std::launch::async, [&, rank] {
        try {
          Channel channel{world_of(rank), deadline};
          return work(channel, rank);
        } catch (const RankError& error) {
          return std::string{error.what()};
        }
      }));
    }
    Strings results;
    for (auto& thread : threads) results.push_back(thread.get());
    return results;
  }

  Socket reach_hub() const {
    for (std::string why;; std::this_thread::sleep_for(ranks::tick)) {
      if (Socket socket = Socket::connect("127.0.0.1", port, why)) return socket;
    }
  }

  int size;
  Channel::Seconds deadline{10};
  int port = free_port();
};

std::string await_failure(Channel& channel, int /*rank*/) {
  channel.await_failure(Channel::Seconds{10});
  channel.poll();
  return "no failure";
}

/// Four ranks as the rows {0, 1} and {2, 3}, and the columns {2, 0} and {3, 1}.
struct HostGrid {
  HostGrid(Channel& line, int rank) : channel{line}, all{Membership::whole_job(rank, 4)} {
    row = divide(all, {rank / 2 * 2, rank / 2 * 2 + 1});
    column = divide(all, {rank % 2 + 2, rank % 2});
  }

  Membership divide(Membership& parent, const std::vector<int>& members) {
    return ranks::split(channel, parent, members, [] { return ""; }).membership;
  }
  /// The job's ranks in `group`, as they say themselves.
  std::string roll_call(const Membership& group) {
    return fmt::to_string(fmt::join(channel.gather(std::to_string(all.rank), group.name), ""));
  }

  Channel& channel;
  Membership all;
  Membership row;
  Membership column;
};

}  // namespace

TEST_CASE("every rank hears every rank in each round") {
  const Strings results = Job{4}.run({3, 2, 1, 0}, [](Channel& channel, int rank) {
    for (int round = 0; round < 200; ++round) {
      const Strings all = channel.gather({static_cast<char>(round + rank), '\0'});
      for (int other = 0; other < 4; ++other) {
        if (all.at(other) != std::string{static_cast<char>(round + other), '\0'}) return "wrong";
      }
    }
    return "right";
  });
  CHECK(results == Strings(4, "right"));
}

TEST_CASE("a rendezvous names the missing ranks by its deadline") {
  const Job job{4, Channel::Seconds{1}};
  const auto began = std::chrono::steady_clock::now();
  CHECK(job.run({0, 2}, await_failure) == Strings(2, "ranks 1, 3 did not arrive within 1 s"));
  CHECK(std::chrono::steady_clock::now() - began < Channel::Seconds{2});
  CHECK_THAT(job.run({1}, await_failure)[0], mentions("rank 0 did not arrive within 1 s"));
}

TEST_CASE("a rank that falls behind is named") {
  const int slow = GENERATE(0, 2);
  const Strings results =
      Job{3, Channel::Seconds{1}}.run({0, 1, 2}, [&](Channel& channel, int rank) {
        return rank == slow ? await_failure(channel, rank) : channel.gather("").at(0);
      });
  CHECK(results == Strings(3, fmt::format("rank {} did not catch up within 1 s", slow)));
}

TEST_CASE("a failure reaches every rank") {
  const int failing = GENERATE(0, 1);
  const Strings results = Job{3}.run({0, 1, 2}, [&](Channel& channel, int rank) {
    if (rank == failing) channel.fail("why");
    return await_failure(channel, rank);
  });
  CHECK(results == Strings(3, fmt::format("rank {} failed: why", failing)));
}

TEST_CASE("a rank that ends is no failure until another waits for it") {
  const int early = GENERATE(0, 1);
  const Strings results = Job{2}.run({0, 1}, [&](Channel& channel, int rank) -> std::string {
    if (rank == early) return "";
    return channel.await_failure(Channel::Seconds{0.2}) ? "failed" : channel.gather("").at(0);
  });
  CHECK_THAT(results[1 - early], mentions(fmt::format("rank {} has ended", early)));
}

TEST_CASE("a rank that vanishes is named") {
  const Job job{3};
  const std::jthread vanishing{[&] {
    Socket socket = job.reach_hub();
    socket.send({"hello", "job", "2", "3"});
    socket.send({"say", ""});
    while (socket && socket.receive(1000).empty()) std::this_thread::sleep_for(ranks::tick);
  }};
  for (const std::string& result : job.run({0, 1}, await_failure)) {
    CHECK_THAT(result, mentions("rank 2 is gone"));
  }
}

TEST_CASE("strangers at the port do not disturb a job") {
  const Job job{2};
  const auto talk = [](Channel& channel, int) { return channel.gather("fine").at(1); };
  auto first = std::async(std::launch::async, [&] { return job.run({0}, talk); });
  const Socket silent = job.reach_hub();
  const Socket garbled = job.reach_hub();
  const std::string garbage(100'000, 'G');
  send(garbled.descriptor(), garbage.data(), garbage.size(), MSG_NOSIGNAL);
  World foreign = job.world_of(1);
  foreign.job = "other";
  CHECK_THROWS_WITH(Channel(foreign, job.deadline), mentions("another job"));
  CHECK_THROWS_WITH(Channel(job.world_of(0), job.deadline), mentions("cannot listen on port"));
  CHECK(job.run({1}, talk) == Strings{"fine"});
  CHECK(first.get() == Strings{"fine"});
}

TEST_CASE("ranks that disagree about the job are refused") {
  const Job job{3};
  CHECK(job.run({0, 1, 1}, await_failure) == Strings(3, "two processes have the rank 1"));
  auto first = std::async(std::launch::async, [&] { return job.run({0}, await_failure); });
  World larger = job.world_of(1);
  larger.size = 4;
  CHECK_THROWS_WITH(Channel(larger, job.deadline), "rank 1 counts 4 ranks, and rank 0 counts 3");
  CHECK_THAT(first.get()[0], mentions("counts 4 ranks"));
}

TEST_CASE("sub-groups have rounds of their own") {
  const Strings results = Job{4}.run({0, 1, 2, 3}, [](Channel& channel, int rank) {
    HostGrid grid{channel, rank};
    for (int round = 0; round < rank / 2 * 50; ++round) grid.roll_call(grid.row);
    const auto reversed =
        ranks::split(channel, grid.column, {1, 0}, [&] { return fmt::format("from {}", rank); });
    std::string heard = reversed.invitation;
    for (const auto& group : {grid.row, grid.column, reversed.membership, grid.all}) {
      heard += ' ' + grid.roll_call(group);
    }
    return heard;
  });
  CHECK(results == Strings{"from 0 01 20 02 0123", "from 1 01 31 13 0123", "from 0 23 20 02 0123",
                           "from 1 23 31 13 0123"});
}

TEST_CASE("lists that do not divide a group are refused on every rank") {
  const auto check_refused = [](const std::vector<int>& third, const std::vector<int>& last,
                                const std::string& why) {
    const std::vector<std::vector<int>> lists{{0, 1}, {0, 1}, third, last};
    const Strings results =
        Job{4}.run({0, 1, 2, 3}, [&](Channel& channel, int rank) -> std::string {
          HostGrid grid{channel, rank};
          try {
            return grid.divide(grid.all, lists[rank]).name;
          } catch (const UsageError& error) {
            return grid.roll_call(grid.all) + error.what();
          }
        });
    CHECK(results == Strings(4, "0123" + why));
  };
  check_refused({2, 3}, {3, 2}, "rank 2 lists the sub-group {2, 3}, but rank 3 lists {3, 2}");
  check_refused({2}, {3, 3}, "rank 3 lists the sub-group {3, 3}, which has rank 3 twice");
  check_refused({2}, {3, 4}, "rank 3 lists the sub-group {3, 4}, but a group of 4 has no rank 4");
  check_refused({2}, {}, "rank 3 lists the sub-group {}, which it is not in");
}

TEST_CASE("a rank that holds up one group through another is named") {
  const Strings results =
      Job{4, Channel::Seconds{1}}.run({0, 1, 2, 3}, [](Channel& channel, int rank) {
        HostGrid grid{channel, rank};
        if (rank == 3) return await_failure(channel, rank);
        if (rank == 0) return grid.roll_call(grid.column);
        std::this_thread::sleep_for(Channel::Seconds{0.1});  // So rank 0's deadline comes first.
        return grid.roll_call(rank == 2 ? grid.row : grid.column);
      });
  CHECK(results == Strings(4, "rank 3 did not catch up within 1 s"));
}

TEST_CASE("ranks that wait for each other in different groups are told so") {
  for (const std::string& result : Job{4}.run({0, 1, 2, 3}, [](Channel& channel, int rank) {
         HostGrid grid{channel, rank};
         return grid.roll_call(rank == 0 || rank == 3 ? grid.row : grid.column);
       })) {
    CHECK_THAT(result, mentions("wait for each other in different groups"));
  }
}

TEST_CASE("a sub-group goes on after rank 0 is done") {
  const Strings results = Job{4}.run({0, 1, 2, 3}, [](Channel& channel, int rank) -> std::string {
    HostGrid grid{channel, rank};
    if (rank < 2) return "";
    std::this_thread::sleep_for(Channel::Seconds{0.2});
    return grid.roll_call(grid.row);
  });
  CHECK(results == Strings{"", "", "23", "23"});
}

TEST_CASE("the ranks of a borrowed communicator follow MASTER_ADDR and STEPGRAPH_PORT") {
  std::map<std::string, std::string> variables{
      {"RANK", "0"}, {"MASTER_ADDR", "head"}, {"STEPGRAPH_PORT", std::to_string(free_port())}};
  const ranks::Environment environment{[&](const char* name) { return variables[name].c_str(); }};
  const auto place_given = [&](Socket& listener) {
    return ranks::accept(ranks::invite(environment, listener), environment, 1, 2);
  };
  Socket first;
  const World world = place_given(first);
  CHECK(world.host == "head");
  CHECK(std::to_string(world.port) == variables["STEPGRAPH_PORT"]);

  variables["RANK"] = "4";  // A communicator of some of the ranks, while the first has the port.
  Socket second;
  const World other = place_given(second);
  CHECK(other.host == "127.0.0.1");
  CHECK(other.port == second.port());
  CHECK(other.job != world.job);

  variables["STEPGRAPH_PORT"] = "x";
  CHECK_THROWS_WITH(place_given(second), mentions("STEPGRAPH_PORT is 'x'"));
}
