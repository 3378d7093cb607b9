// Starts ranks that share one GPU, and talk over loopback.
#pragma once

#include <array>
#include <future>
#include <vector>

#include "ranks/socket.hpp"
#include "support/program.hpp"

inline int free_port() { return stepgraph::ranks::Socket::listen(0, true).port(); }

/// Quoted for the shell.
inline std::string this_program() {
  return fmt::format("'{}'", std::filesystem::read_symlink("/proc/self/exe").string());
}

/// Put before a command. NCCL lets ranks share a GPU only if it takes them for different hosts.
inline constexpr const char* sharing_one_gpu =
    "sh -c 'CUDA_VISIBLE_DEVICES=0 NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 "
    "NCCL_HOSTID=rank$RANK$OMPI_COMM_WORLD_RANK$PMI_RANK exec \"$@\"' rank";

/// Runs `command` as each of `size` ranks. One that hangs is killed, and has the exit code 137.
inline std::vector<Outcome> run_ranks(const std::string& command, int size, int seconds = 60) {
  const int port = free_port();
  std::vector<std::future<Outcome>> running(size);
  for (int rank = 0; rank < size; ++rank) {
    running[rank] = std::async(
        std::launch::async, run_command,
        fmt::format("RANK={0} LOCAL_RANK={0} WORLD_SIZE={1} MASTER_ADDR=127.0.0.1 MASTER_PORT={2} "
                    "timeout -s KILL {3} {4} {5}",
                    rank, size, port, seconds, sharing_one_gpu, command));
  }
  std::vector<Outcome> outcomes(size);
  for (int rank = 0; rank < size; ++rank) outcomes[rank] = running[rank].get();
  return outcomes;
}

inline std::array<Outcome, 2> run_two_ranks(const std::string& command) {
  const std::vector<Outcome> outcomes = run_ranks(command, 2);
  return {outcomes[0], outcomes[1]};
}
