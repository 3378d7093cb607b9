// Ranks as processes, with no GPU. A case tagged [.rank] is hidden, and is what each of them runs.
#include <unistd.h>

#include "ranks/channel.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

namespace {

using stepgraph::World;
using stepgraph::ranks::Channel;

/// Starts ranks 0 and 1 as a launcher would, each after its delay in seconds and in a wrapper.
std::string staggered_job(const std::string& variables, const std::string& label, double first,
                          double second) {
  return fmt::format(R"(for place in '0 {}' '1 {}'; do
                          set -- $place
                          LABEL={} {} sh -c 'sleep $0; "$@"; exit $?' $2 {} 'rank: meet' &
                        done; wait)",
                     first, second, label, variables, this_program());
}

/// Runs jobs A and B, each from a shell of its own that has `arguments` and then the job's label.
/// B's rank 1 comes while only A's rank 0 is there.
std::array<std::string, 2> run_two_jobs(const std::string& variables,
                                        const std::string& arguments = "") {
  const auto run = [&](const std::string& label, double first, double second) {
    return run_command(fmt::format("sh -s -- {}{} 2>&1 <<'END'\n{}\nEND\n:", arguments, label,
                                   staggered_job(variables, label, first, second)))
        .output;
  };
  auto other = std::async(std::launch::async, run, "B", 0.2, 0.1);
  return {run("A", 0, 0.3), other.get()};
}

void check_each_met_its_own(const std::array<std::string, 2>& outputs) {
  CHECK_THAT(outputs[0], mentions("rank 0 met A A") && mentions("rank 1 met A A"));
  CHECK_THAT(outputs[1], mentions("rank 0 met B B") && mentions("rank 1 met B B"));
}

const std::string mpich_variables = "PMI_RANK=$1 PMI_SIZE=2 MPI_LOCALRANKID=$1 MPI_LOCALNRANKS=2";

}  // namespace

TEST_CASE("rank: meet", "[.rank]") {
  const World world = World::from_environment();
  const char* label = std::getenv("LABEL");
  REQUIRE(label != nullptr);
  // UBSan opens a pipe for its first look at a type, and calls it invalid if it cannot.
  REQUIRE(stepgraph::RankError{"seen early", 0}.what() != nullptr);
  const auto all = Channel{world, Channel::Seconds{std::getenv("IS_HASTY") ? 1 : 20}}.gather(label);
  fmt::print("rank {} met {} {}\n", world.rank, all.at(0), all.at(1));
}

TEST_CASE("two jobs with MPICH's variables never mix") {
  check_each_met_its_own(run_two_jobs(mpich_variables));
}

TEST_CASE("two jobs under MPICH's proxies on several machines never mix") {
  check_each_met_its_own(run_two_jobs(
      "PMI_RANK=$1 PMI_SIZE=2 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 MASTER_ADDR=localhost",
      fmt::format("--control-port head:{}", getpid())));
}

TEST_CASE("two jobs that are given one port refuse each other") {
  const auto outputs =
      run_two_jobs(fmt::format("{} IS_HASTY=1 MASTER_PORT={}", mpich_variables, free_port()));
  for (const std::string& output : outputs) {
    CHECK_THAT(output, !mentions("met A B") && !mentions("met B A"));
  }
  CHECK_THAT(outputs[0] + outputs[1], mentions("another job") || mentions("cannot listen"));
}

TEST_CASE("rank 0 raises a soft limit on descriptors and reports a hard one") {
  const bool is_hard = GENERATE(true, false);
  const Channel::Seconds deadline{is_hard ? 2 : 20};  // Late ranks may find rank 0 gone.
  World world{.size = 24, .port = free_port(), .job = "STEPGRAPH_JOB=many;"};
  std::vector<std::future<std::string>> others;
  for (world.rank = 1; world.rank < world.size; ++world.rank) {
    others.push_back(std::async(std::launch::async, [world, deadline]() -> std::string {
      try {
        return Channel{world, deadline}.gather("other").at(0);
      } catch (const stepgraph::RankError& error) {
        return error.what();
      }
    }));
  }
  const Outcome first =
      run_command(fmt::format("ulimit {} 20; LABEL=A RANK=0 WORLD_SIZE=24 STEPGRAPH_JOB=many "
                              "MASTER_PORT={} {} 'rank: meet'",
                              is_hard ? "-n" : "-Sn", world.port, this_program()));
  std::string heard;
  for (auto& other : others) heard += other.get();
  const std::string why = "rank 0 has run out of file descriptors";
  CHECK_THAT(first.output, mentions(is_hard ? why : "rank 0 met A other"));
  CHECK_THAT(heard, mentions(is_hard ? why : std::string(23, 'A')));
}
