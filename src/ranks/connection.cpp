#include "ranks/connection.hpp"

#include <fmt/format.h>

#include "cuda/handles.hpp"
#include "record/watch.hpp"

namespace stepgraph::ranks {

using namespace std::chrono_literals;

// The failure is noted before the abort, so whoever sees an aborted kernel's results sees it too.
Connection::Connection(ncclComm* communicator, bool is_borrowed, int device, Channel& channel)
    : communicator_{communicator},
      channel_{channel},
      guard_{[this, is_borrowed, device](const std::stop_token& stop) {
        const record::Mute mute;
        const bool aborts = watch(stop);
        // No NCCL call begins from now on. One that does not return is waiting for this abort.
        if (aborts && inside_nccl_.try_lock_for(1s)) inside_nccl_.unlock();
        is_aborted_.set_value(aborts);
        cuda::clean_up_on(device, [&] {
          if (aborts) nccl::abort(communicator_);
          if (!aborts && !is_borrowed) nccl::destroy(communicator_);
        });
        end_.set_value();
      }} {}

// NCCL's start has no deadline and cannot be ended, so it gets a thread that can be left behind.
std::unique_ptr<Connection> Connection::create(const std::string& id, const World& world,
                                               int device, Channel& channel) {
  try {
    std::packaged_task<ncclComm*()> start{[id, world, device] {
      cuda::check(cudaSetDevice(device), "start NCCL");
      return nccl::create(id, world.rank, world.size);
    }};
    std::future<ncclComm*> started = start.get_future();
    std::thread{std::move(start)}.detach();
    const auto began = std::chrono::steady_clock::now();
    while (started.wait_for(tick) != std::future_status::ready) {
      if (std::chrono::steady_clock::now() - began > channel.deadline()) {
        channel.fail(fmt::format("NCCL did not connect within {:g} s", channel.deadline().count()));
      }
      channel.poll();
    }
    return std::make_unique<Connection>(started.get(), false, device, channel);
  } catch (const std::exception& error) {
    channel.fail(error.what());
    throw;
  }
}

bool Connection::watch(const std::stop_token& stop) {
  while (!channel_.await_failure(stop.stop_requested() ? 0ms : tick)) {
    if (stop.stop_requested()) return false;
    std::string error;
    // A call in progress asks for itself, and two threads must not ask at once.
    if (const std::unique_lock lock{inside_nccl_, std::try_to_lock}) {
      error = nccl::asynchronous_error(communicator_);
    }
    // A lost rank is the usual cause, and the Channel can name it.
    if (!error.empty() && !channel_.await_failure(10 * tick)) channel_.fail("NCCL: " + error);
  }
  return true;
}

template <class Work>
void Connection::enqueue_guarded(const Work& work, cudaStream_t stream) {
  const std::lock_guard lock{inside_nccl_};
  channel_.poll();
  try {
    nccl::enqueue(communicator_, work, stream, [this] { channel_.poll(); });
  } catch (const RankError& error) {
    channel_.fail(error.what());
    channel_.poll();
    throw;
  }
}

void Connection::enqueue(const Collective& collective, cudaStream_t stream) {
  enqueue_guarded(collective, stream);
}

void Connection::enqueue(const Transfer& transfer, cudaStream_t stream) {
  enqueue_guarded(transfer, stream);
}

bool Connection::begin_end() {
  guard_.request_stop();
  return is_aborted_.get_future().get();
}

bool Connection::await_end(Seconds time) const {
  return has_ended_.wait_for(time) == std::future_status::ready;
}

}  // namespace stepgraph::ranks
