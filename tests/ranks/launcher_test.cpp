#include "ranks/launcher.hpp"

#include <map>

#include "stepgraph/error.hpp"
#include "support/catch.hpp"

using stepgraph::World;

namespace {

using Variables = std::map<std::string, std::string>;

World world_of(Variables variables, const Variables& more = {}) {
  for (const auto& [name, value] : more) variables[name] = value;
  return stepgraph::ranks::read_world([&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  });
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
