#include "ranks/launcher.hpp"

#include <map>

#include "stepgraph/error.hpp"
#include "support/catch.hpp"

using stepgraph::World;

namespace {

using Variables = std::map<std::string, std::string>;

using Ancestors = std::vector<stepgraph::ranks::Ancestor>;
using Words = std::vector<std::string>;

Ancestors shell(const std::string& id) { return {{id, {"sh"}, Words{}}}; }

World world_of(Variables variables, const Variables& more = {},
               const Ancestors& ancestors = shell("1")) {
  for (const auto& [name, value] : more) variables[name] = value;
  return stepgraph::ranks::read_world(
      [&](const char* name) {
        return variables.contains(name) ? variables.at(name).c_str() : nullptr;
      },
      [&] { return ancestors; });
}

const Variables torchrun{{"RANK", "9"},
                         {"WORLD_SIZE", "16"},
                         {"LOCAL_RANK", "1"},
                         {"LOCAL_WORLD_SIZE", "8"},
                         {"MASTER_ADDR", "head"},
                         {"MASTER_PORT", "29500"},
                         {"TORCHELASTIC_RUN_ID", "a"}};
const Variables mpirun{{"OMPI_COMM_WORLD_RANK", "1"},
                       {"OMPI_COMM_WORLD_SIZE", "2"},
                       {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                       {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
const Variables srun{{"SLURM_PROCID", "5"},  {"SLURM_NTASKS", "8"},
                     {"SLURM_LOCALID", "1"}, {"SLURM_JOB_ID", "77"},
                     {"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NODELIST", "gpu[03-04,11]-ib,login"}};

std::tuple<int, int, int, std::string> place_of(const World& world) {
  return {world.rank, world.size, world.local_rank, world.host};
}

}  // namespace

TEST_CASE("each launcher's variables give a rank its place") {
  CHECK(place_of(world_of({})) == std::tuple{0, 1, 0, "127.0.0.1"});
  CHECK(place_of(world_of(torchrun)) == std::tuple{9, 16, 1, "head"});
  CHECK(place_of(world_of(mpirun)) == std::tuple{1, 2, 1, "127.0.0.1"});
  CHECK(place_of(world_of(srun)) == std::tuple{5, 8, 1, "gpu03-ib"});
  CHECK(place_of(world_of(srun, {{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}})) ==
        place_of(world_of(srun)));
  CHECK(place_of(world_of(srun, torchrun)) == place_of(world_of(torchrun)));
  CHECK(world_of(torchrun, {{"RANK", " 3\r"}}).rank == 3);
}

TEST_CASE("a batch script's own process is alone") {
  CHECK(world_of(srun, {{"ENVIRONMENT", "BATCH"}, {"SLURM_STEP_ID", ""}}).size == 1);
  CHECK(world_of(srun, {{"ENVIRONMENT", "BATCH"}}).size == 8);
}

TEST_CASE("a process in Slurm's interactive shell is alone") {
  const Variables first{{"SLURM_PROCID", "0"}, {"SLURM_LOCALID", "0"}, {"SLURM_JOB_ID", "77"}};
  CHECK(world_of(first, {{"SLURM_STEP_NUM_TASKS", "1"}}).size == 1);
  CHECK(world_of(first, {{"SLURM_STEP_NUM_TASKS", "1"}, {"SLURM_NTASKS", "8"}}).size == 1);
  CHECK(world_of(first, {{"SLURM_STEP_ID", "4294967290"}, {"SLURM_NTASKS", "8"}}).size == 1);
  CHECK(world_of(srun, {{"SLURM_STEP_NUM_TASKS", "6"}}).size == 6);
}

TEST_CASE("torchrun's first machine may keep the default address") {
  const World first = world_of(torchrun, {{"RANK", "0"}, {"MASTER_ADDR", "127.0.0.1"}});
  CHECK(first.host != World{}.host);  // At which rank 0 would hear its own machine alone.
  CHECK(first.job == world_of(torchrun).job);
  CHECK(first.port == world_of(torchrun).port);
  CHECK(world_of(torchrun, {{"LOCAL_WORLD_SIZE", "16"}}).host == World{}.host);
}

TEST_CASE("the launchers around torchrun do not split its job") {
  CHECK(world_of(torchrun, srun).job == world_of(torchrun).job);
  CHECK(world_of(torchrun, {{"PMIX_NAMESPACE", "n"}, {"OMPI_MCA_ess_base_jobid", "7"}}).job ==
        world_of(torchrun).job);
}

TEST_CASE("two steps of one allocation are two jobs") {
  Variables step =
      GENERATE(Variables{}, Variables{{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}},
               Variables{{"RANK", "5"}, {"WORLD_SIZE", "8"}, {"MASTER_PORT", "29500"}});
  step.insert(srun.begin(), srun.end());
  CHECK(world_of(step).job != world_of(step, {{"SLURM_STEP_ID", "1"}}).job);
  CHECK(world_of(step).job == world_of(step, {}, shell("2")).job);
}

TEST_CASE("MPICH's proxies name their job on every machine") {
  const Variables mpich{
      {"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALNRANKS", "1"}, {"MASTER_ADDR", "head"}};
  const auto job_under = [&](const std::string& proxy, const std::string& address) {
    return world_of(mpich, {}, {{proxy, {"hydra_pmi_proxy", "--control-port", address}, Words{}}})
        .job;
  };
  CHECK(job_under("1", "head:4000") == job_under("2", "head:4000"));
  CHECK(job_under("1", "head:4000") != job_under("1", "head:4001"));
  CHECK_THROWS_WITH(world_of(mpich), mentions("STEPGRAPH_JOB"));
  CHECK(world_of(mpich, {{"STEPGRAPH_JOB", "a"}}).job !=
        world_of(mpich, {{"STEPGRAPH_JOB", "b"}}).job);
}

TEST_CASE("ranks that are set by hand are one job by their port or by their shell") {
  const Variables by_hand{{"RANK", "1"}, {"WORLD_SIZE", "2"}};
  const Variables port{{"MASTER_PORT", "29500"}};
  CHECK(world_of(by_hand, port).job == world_of(by_hand, port, shell("2")).job);
  CHECK(world_of(by_hand).job != world_of(by_hand, {}, shell("2")).job);
  CHECK(world_of(by_hand).port == world_of(by_hand, {}, shell("2")).port);
  const Ancestors wrapped{{"3", {"timeout"}, Words{"RANK=1"}}, {"2", {"sudo"}, {}}, shell("1")[0]};
  CHECK(world_of(by_hand).job == world_of(by_hand, {}, wrapped).job);
}

TEST_CASE("a job's ranks share a port that is not torchrun's own") {
  CHECK(world_of(torchrun).port != 29500);
  CHECK(world_of(torchrun).port == world_of(torchrun, {{"RANK", "0"}}).port);
  CHECK(world_of(torchrun).job != world_of(torchrun, {{"TORCHELASTIC_RUN_ID", "b"}}).job);
  CHECK(world_of(torchrun, {{"STEPGRAPH_PORT", "1234"}}).port == 1234);
  CHECK(world_of(mpirun, {{"MASTER_PORT", "4321"}}).port == 4321);
}

TEST_CASE("a wrong or missing variable is named") {
  CHECK_THROWS_WITH(world_of({{"RANK", "0"}}), "RANK is set, but WORLD_SIZE is not");
  CHECK_THROWS_WITH(world_of(torchrun, {{"RANK", "16"}}), mentions("RANK is '16'"));
  CHECK_THROWS_WITH(world_of(torchrun, {{"WORLD_SIZE", "2x"}}), mentions("WORLD_SIZE is '2x'"));
  CHECK_THROWS_WITH(world_of(mpirun, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}}),
                    mentions("MASTER_ADDR"));
  CHECK_THROWS_AS(World::fake(4, 4), stepgraph::UsageError);
}

TEST_CASE("a rank takes the GPU of its local rank or the only one that it sees") {
  World world;
  world.local_rank = 3;
  CHECK(stepgraph::ranks::choose_device(world, 8) == 3);
  CHECK(stepgraph::ranks::choose_device(world, 1) == 0);
  CHECK_THROWS_WITH(stepgraph::ranks::choose_device(world, 2), mentions("sees only 2 GPUs"));
}
