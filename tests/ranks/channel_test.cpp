// Ranks as threads, over loopback.
#include "ranks/channel.hpp"

#include <sys/socket.h>

#include <functional>

#include "support/catch.hpp"
#include "support/ranks.hpp"

using namespace stepgraph;
using ranks::Channel;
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
