#include "ranks/launcher.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "stepgraph/error.hpp"
#include "trace/hash.hpp"

namespace stepgraph {
namespace ranks {
namespace {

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
    if (value.empty()) continue;
    // Rank 0's machine may call itself so while the others know its real name, as under torchrun.
    // By this name it listens on every address.
    if (local_size && is_loopback(value)) return "localhost";
    return value == "localhost" ? World{}.host : first_host(value);
  }
  if (!local_size && world.local_rank == world.rank) return World{}.host;
  throw UsageError{
      "the ranks are on several machines: set MASTER_ADDR to that of rank 0 (mpirun -x)"};
}

int choose_port(const Environment& environment, const JobName& name) {
  if (const auto port = environment.port("STEPGRAPH_PORT")) return *port;
  // torchrun's own store holds MASTER_PORT.
  const auto master = environment.port("MASTER_PORT");
  if (master && !environment.has("TORCHELASTIC_RUN_ID")) return *master;
  const std::uint64_t hash = trace::hash_bytes(name.is_guess ? "" : name.text);
  return 20000 + static_cast<int>(hash % 9000);  // Below ephemeral ones.
}

}  // namespace

World read_world(const Environment::Lookup& get, const FindAncestors& find_ancestors) {
  const Environment environment{get};
  World world;
  for (const Launcher& launcher : launchers) {
    if (!environment.has(launcher.rank)) continue;
    const std::optional<int> size = &launcher == &launchers.back()
                                        ? slurm_step_size(environment)
                                        : environment.number(launcher.size, 1, most_ranks);
    if (&launcher == &launchers.back() && size == 1) break;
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
    world.host = choose_host(environment, launcher, world);
    const JobName name = name_job(
        environment, {launcher.rank, world.size, world.host == World{}.host}, find_ancestors);
    world.job = name.text;
    world.port = choose_port(environment, name);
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
