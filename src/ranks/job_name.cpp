#include "ranks/job_name.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "stepgraph/error.hpp"

namespace stepgraph::ranks {
namespace {

/// Empty if none of them is set.
std::string values_of(const Environment& environment, std::initializer_list<const char*> names) {
  std::string values;
  for (const char* name : names) {
    if (environment.has(name)) values += fmt::format("{}={};", name, environment.text(name));
  }
  return values;
}

// MPICH's mpiexec sets no variable that names the job. Its PMI server would tell, but then kills
// the job when a rank ends without MPI_Finalize. The address at which it waits for its proxies is
// the same on every machine, and no other job can have it.
std::string hydra_address(const std::vector<Ancestor>& ancestors) {
  for (const Ancestor& ancestor : ancestors) {
    const auto option = std::ranges::find(ancestor.arguments, "--control-port");
    if (ancestor.arguments.end() - option >= 2) return "mpiexec " + option[1];
  }
  return "";
}

/// The nearest ancestor that has no rank: those that have one are wrappers around this rank alone.
std::string starting_process(const std::vector<Ancestor>& ancestors, const std::string& variable) {
  const auto sets_rank = [&](const std::string& text) { return text.starts_with(variable + '='); };
  for (const Ancestor& ancestor : ancestors) {
    if (ancestor.variables && std::ranges::none_of(*ancestor.variables, sets_rank)) {
      return "process " + ancestor.id;
    }
  }
  return "";
}

/// The name from a launcher that has started every rank. One that has started only some, or only an
/// inner launcher, may have another name on each machine.
std::string launchers_name(const Environment& environment, const Launch& launch,
                           const FindAncestors& find_ancestors) {
  const auto started_all = [&](const char* size) {
    return environment.text(size) == std::to_string(launch.size);
  };
  // torchrun's store holds MASTER_PORT, so no other job has it on rank 0's machine.
  if (launch.rank_variable == "RANK" && environment.has("TORCHELASTIC_RUN_ID")) {
    return values_of(environment, {"TORCHELASTIC_RUN_ID", "MASTER_PORT"});
  }
  std::string name;
  if (started_all("OMPI_COMM_WORLD_SIZE")) {
    name = values_of(environment, {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"});
  }
  if (name.empty() && started_all("PMI_SIZE")) name = hydra_address(find_ancestors());
  if (name.empty() && slurm_step_size(environment) == launch.size &&
      environment.has("SLURM_STEP_ID")) {
    name = values_of(environment, {"SLURM_JOB_ID", "SLURM_STEP_ID"});
  }
  return name;
}

}  // namespace

std::optional<int> slurm_step_size(const Environment& environment) {
  constexpr std::uint32_t first_special_step = 0xfffffff0;  // Batch, extern and interactive.
  const std::string step = environment.text("SLURM_STEP_ID");
  std::uint32_t number = 0;
  std::from_chars(step.data(), step.data() + step.size(), number);
  if (number >= first_special_step) return 1;
  if (step.empty() && environment.text("ENVIRONMENT") == "BATCH") return 1;
  const auto size = environment.number("SLURM_STEP_NUM_TASKS", 1, most_ranks);
  return size ? size : environment.number("SLURM_NTASKS", 1, most_ranks);
}

JobName name_job(const Environment& environment, const Launch& launch,
                 const FindAncestors& find_ancestors) {
  if (environment.has("STEPGRAPH_JOB")) return {values_of(environment, {"STEPGRAPH_JOB"})};
  if (std::string name = launchers_name(environment, launch, find_ancestors); !name.empty()) {
    return {name};
  }
  // Ranks that are set by hand may come from several shells, and then their port is their name.
  const bool is_by_hand = launch.rank_variable == "RANK";
  const bool has_port = environment.has("STEPGRAPH_PORT") || environment.has("MASTER_PORT");
  if (launch.is_on_one_machine && !(is_by_hand && has_port)) {
    const std::string process = starting_process(find_ancestors(), launch.rank_variable);
    if (!process.empty()) return {process, is_by_hand};
  }
  const std::string name =
      values_of(environment, {"MASTER_PORT", "SLURM_JOB_ID", "PMIX_NAMESPACE"});
  if (has_port || !name.empty()) return {name};
  throw UsageError{
      "nothing tells this job's ranks from another's: give them all one STEPGRAPH_JOB, which may "
      "be any text, or a MASTER_PORT of their own"};
}

}  // namespace stepgraph::ranks
