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
  // A borrowed communicator may be non-blocking.
  while (status == ncclInProgress && ncclCommGetAsyncError(communicator, &status) == ncclSuccess) {
    std::this_thread::yield();
  }
  if (status == ncclSuccess) return;
  throw RankError{fmt::format("NCCL could not {}: {}", action, describe(status, communicator)), -1};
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
  check(ncclCommInitRank(&communicator, size, bytes, rank), "connect the ranks");
  return communicator;
}

Place place_of(ncclComm* communicator) {
  Place place{};
  check(ncclCommUserRank(communicator, &place.rank), "describe the communicator");
  check(ncclCommCount(communicator, &place.size), "describe the communicator");
  check(ncclCommCuDevice(communicator, &place.device), "describe the communicator");
  return place;
}

void enqueue(ncclComm* communicator, const Collective& collective, cudaStream_t stream) {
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
  check(status, "queue a collective", communicator);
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
Place place_of(ncclComm* /*communicator*/) { refuse(); }
void enqueue(ncclComm* /*communicator*/, const Collective& /*what*/, cudaStream_t /*stream*/) {
  refuse();
}
std::string asynchronous_error(ncclComm* /*communicator*/) { refuse(); }
void destroy(ncclComm* /*communicator*/) noexcept {}
void abort(ncclComm* /*communicator*/) noexcept {}

}  // namespace stepgraph::ranks::nccl

#endif
