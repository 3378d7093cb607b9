#include "ranks/launcher.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "stepgraph/error.hpp"
#include "trace/hash.hpp"

namespace stepgraph {
namespace ranks {
namespace {

constexpr int most_ranks = 1 << 20;

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

/// From the innermost outward, as in trace/rank.hpp.
constexpr std::array<Launcher, 4> launchers{{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", nullptr},
}};

/// `gpu[03-08,11],login` gives `gpu03`.
std::string first_host(const std::string& list) {
  std::string host;
  for (std::size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of(",-]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

std::string choose_host(const Environment& environment, const Launcher& launcher,
                        const World& world) {
  const std::optional<int> local_size = environment.number(launcher.local_size, 1, world.size);
  if (local_size == world.size) return World{}.host;
  for (const char* name : {"MASTER_ADDR", "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"}) {
    const std::string value = environment.text(name);
    if (!value.empty()) return value == "localhost" ? World{}.host : first_host(value);
  }
  if (!local_size && world.local_rank == world.rank) return World{}.host;
  throw UsageError{
      "the ranks are on several machines: set MASTER_ADDR to that of rank 0 (mpirun -x)"};
}

int choose_port(const Environment& environment, const World& world) {
  constexpr int last_port = 65535;
  if (const auto port = environment.number("STEPGRAPH_PORT", 1, last_port)) return *port;
  // torchrun's own store holds MASTER_PORT.
  const auto master = environment.number("MASTER_PORT", 1, last_port);
  if (master && environment.text("TORCHELASTIC_RUN_ID").empty()) return *master;
  return 20000 + static_cast<int>(trace::hash_bytes(world.job) % 9000);  // Below ephemeral ones.
}

}  // namespace

World read_world(const std::function<const char*(const char*)>& get) {
  const Environment environment{get};
  // A batch script has Slurm's variables too, but what it starts without srun is alone.
  const bool is_batch_script =
      environment.text("ENVIRONMENT") == "BATCH" && environment.text("SLURM_STEP_ID").empty();
  World world;
  for (const Launcher& launcher : launchers) {
    if (environment.text(launcher.rank).empty()) continue;
    if (&launcher == &launchers.back() && is_batch_script) break;
    const std::optional<int> size = environment.number(launcher.size, 1, most_ranks);
    if (!size) {
      throw UsageError{fmt::format("{} is set, but {} is not", launcher.rank, launcher.size)};
    }
    world.size = *size;
    world.rank = environment.number(launcher.rank, 0, *size - 1).value_or(0);
    // srun's own PMI names no local rank.
    const char* local_rank = launcher.local_rank;
    if (environment.text(local_rank).empty()) local_rank = launchers.back().local_rank;
    world.local_rank = environment.number(local_rank, 0, *size - 1).value_or(world.rank);
    if (world.size == 1) break;
    for (const char* name : {"TORCHELASTIC_RUN_ID", "MASTER_PORT", "SLURM_JOB_ID", "PMIX_NAMESPACE",
                             "OMPI_MCA_ess_base_jobid"}) {
      world.job += environment.text(name) + '/';
    }
    // Under an inner launcher, each machine may have been started as a step of its own.
    if (&launcher == &launchers.back()) world.job += environment.text("SLURM_STEP_ID");
    world.host = choose_host(environment, launcher, world);
    world.port = choose_port(environment, world);
    break;
  }
  return world;
}

bool is_first_of_launcher(const Environment& environment) {
  for (const Launcher& launcher : launchers) {
    if (environment.has(launcher.rank)) return environment.text(launcher.rank) == "0";
  }
  return true;
}

int choose_device(const World& world, int visible) {
  if (visible <= 1) return 0;
  if (world.local_rank < visible) return world.local_rank;
  throw UsageError{fmt::format("rank {} has the local rank {}, and sees only {} GPUs", world.rank,
                               world.local_rank, visible)};
}

}  // namespace ranks

World World::from_environment() {
  return ranks::read_world([](const char* name) { return std::getenv(name); });
}

World World::fake(int size, int rank) {
  if (rank < 0 || rank >= size) {
    throw UsageError{fmt::format("a world of {} has no rank {}", size, rank)};
  }
  World world;
  world.rank = rank;
  world.size = size;
  world.is_fake = true;
  return world;
}

}  // namespace stepgraph
