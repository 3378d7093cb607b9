// Starts two ranks that share one GPU, and talk over loopback.
#pragma once

#include <array>
#include <future>

#include "ranks/socket.hpp"
#include "support/program.hpp"

inline int free_port() { return stepgraph::ranks::Socket::listen(0, true).port(); }

/// Put before a command. NCCL lets ranks share a GPU only if it takes them for different hosts.
inline constexpr const char* sharing_one_gpu =
    "sh -c 'CUDA_VISIBLE_DEVICES=0 NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 "
    "NCCL_HOSTID=rank$RANK$OMPI_COMM_WORLD_RANK$PMI_RANK exec \"$@\"' rank";

/// Runs `command` as ranks 0 and 1. One that hangs is killed, and has the exit code 137.
inline std::array<Outcome, 2> run_two_ranks(const std::string& command) {
  const int port = free_port();
  const auto run_rank = [&](int rank) {
    return run_command(
        fmt::format("RANK={0} LOCAL_RANK={0} WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={1} "
                    "timeout -s KILL 60 {2} {3}",
                    rank, port, sharing_one_gpu, command));
  };
  auto second = std::async(std::launch::async, run_rank, 1);
  return {run_rank(0), second.get()};
}
