#include "ranks/nccl.hpp"

#include <fmt/format.h>

#include "stepgraph/error.hpp"

#ifdef STEPGRAPH_HAS_NCCL
#include <nccl.h>

#include <thread>

namespace stepgraph::ranks::nccl {
namespace {

std::string describe(ncclResult_t status, ncclComm* communicator) {
  const std::string detail = ncclGetLastError(communicator);
  return fmt::format("{}{}{}", ncclGetErrorString(status), detail.empty() ? "" : ": ", detail);
}

void check(ncclResult_t status, const char* action, ncclComm* communicator = nullptr) {
  if (status == ncclSuccess) return;
  throw RankError{fmt::format("NCCL could not {}: {}", action, describe(status, communicator)), -1};
}

/// A non-blocking communicator is one that is borrowed, or any under NCCL_COMM_BLOCKING=0. Its
/// calls go on in a thread of NCCL's, and not all of them say so in their `status`.
void complete(ncclResult_t status, const char* action, ncclComm* communicator,
              const GiveUp& give_up) {
  if (status != ncclInProgress) check(status, action, communicator);
  for (;; std::this_thread::yield()) {
    check(ncclCommGetAsyncError(communicator, &status), action, communicator);
    if (status != ncclInProgress) return check(status, action, communicator);
    give_up();
  }
}

ncclDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::fp32: return ncclFloat32;
    case DType::bf16: return ncclBfloat16;
    case DType::fp16: return ncclFloat16;
    case DType::int32: return ncclInt32;
    case DType::int64: return ncclInt64;
    case DType::byte: break;
  }
  return ncclUint8;
}

ncclRedOp_t operation_of(Reduce how) {
  switch (how) {
    case Reduce::mean: return ncclAvg;
    case Reduce::max: return ncclMax;
    case Reduce::min: return ncclMin;
    case Reduce::sum: break;
  }
  return ncclSum;
}

}  // namespace

std::string make_id() {
  ncclUniqueId id{};
  check(ncclGetUniqueId(&id), "start");
  return {id.internal, sizeof id.internal};
}

ncclComm* create(const std::string& id, int rank, int size) {
  ncclUniqueId bytes{};
  id.copy(bytes.internal, sizeof bytes.internal);
  ncclComm* communicator = nullptr;
  const ncclResult_t status = ncclCommInitRank(&communicator, size, bytes, rank);
  complete(status, "connect the ranks", communicator,
           [] { std::this_thread::sleep_for(std::chrono::milliseconds{1}); });
  return communicator;
}

Place place_of(ncclComm* communicator, const GiveUp& give_up) {
  complete(ncclSuccess, "ready the communicator", communicator, give_up);
  Place place{};
  check(ncclCommUserRank(communicator, &place.rank), "describe the communicator");
  check(ncclCommCount(communicator, &place.size), "describe the communicator");
  check(ncclCommCuDevice(communicator, &place.device), "describe the communicator");
  return place;
}

void enqueue(ncclComm* communicator, const Collective& collective, cudaStream_t stream,
             const GiveUp& give_up) {
  const auto& [kind, from, to, count, dtype, how, root] = collective;
  const ncclDataType_t type = type_of(dtype);
  ncclResult_t status = ncclSuccess;
  switch (kind) {
    case Collective::Kind::all_reduce:
      status = ncclAllReduce(from, to, count, type, operation_of(how), communicator, stream);
      break;
    case Collective::Kind::reduce_scatter:
      status = ncclReduceScatter(from, to, count, type, operation_of(how), communicator, stream);
      break;
    case Collective::Kind::all_gather:
      status = ncclAllGather(from, to, count, type, communicator, stream);
      break;
    case Collective::Kind::broadcast:
      status = ncclBroadcast(from, to, count, type, root, communicator, stream);
      break;
  }
  complete(status, "queue a collective", communicator, give_up);
}

void enqueue(ncclComm* communicator, const Transfer& transfer, cudaStream_t stream,
             const GiveUp& give_up) {
  constexpr const char* action = "queue a send or a receive";
  check(ncclGroupStart(), action, communicator);
  ncclResult_t status = ncclSuccess;
  const auto is_sound = [&] { return status == ncclSuccess || status == ncclInProgress; };
  if (const auto& leg = transfer.sent) {
    status = ncclSend(leg->data, leg->count, type_of(leg->dtype), leg->peer, communicator, stream);
  }
  if (const auto& leg = transfer.received; leg && is_sound()) {
    status = ncclRecv(leg->data, leg->count, type_of(leg->dtype), leg->peer, communicator, stream);
  }
  const ncclResult_t ended = ncclGroupEnd();  // After an error too, or the group would stay open.
  complete(is_sound() ? ended : status, action, communicator, give_up);
}

std::string asynchronous_error(ncclComm* communicator) {
  ncclResult_t status = ncclSuccess;
  ncclCommGetAsyncError(communicator, &status);
  return status == ncclSuccess || status == ncclInProgress ? "" : describe(status, communicator);
}

void destroy(ncclComm* communicator) noexcept { ncclCommDestroy(communicator); }

void abort(ncclComm* communicator) noexcept { ncclCommAbort(communicator); }

}  // namespace stepgraph::ranks::nccl

#else

namespace stepgraph::ranks::nccl {
namespace {

[[noreturn]] void refuse() {
  throw UsageError{"several ranks need NCCL, which was not found when stepgraph was built"};
}

}  // namespace

std::string make_id() { refuse(); }
ncclComm* create(const std::string& /*id*/, int /*rank*/, int /*size*/) { refuse(); }
Place place_of(ncclComm* /*communicator*/, const GiveUp& /*give_up*/) { refuse(); }
void enqueue(ncclComm* /*communicator*/, const Collective& /*what*/, cudaStream_t /*stream*/,
             const GiveUp& /*give_up*/) {
  refuse();
}
void enqueue(ncclComm* /*communicator*/, const Transfer& /*what*/, cudaStream_t /*stream*/,
             const GiveUp& /*give_up*/) {
  refuse();
}
std::string asynchronous_error(ncclComm* /*communicator*/) { refuse(); }
void destroy(ncclComm* /*communicator*/) noexcept {}
void abort(ncclComm* /*communicator*/) noexcept {}

}  // namespace stepgraph::ranks::nccl

#endif
