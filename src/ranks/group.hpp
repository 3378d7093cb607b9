#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "memory/device.hpp"
#include "ranks/channel.hpp"
#include "ranks/nccl.hpp"
#include "step/rank_agreement.hpp"

namespace stepgraph::detail {

/// The state of a Communicator: NCCL on the device, a Channel on the host, and a thread that aborts
/// the first when either fails. A world of one, or a fake one, has none of the three.
class Group final : public Participant {
 public:
  /// The device must be current.
  Group(std::shared_ptr<Device> device, const World& world);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() override = default;

  void connect(Seconds deadline);
  void borrow(ncclComm*& communicator, Seconds deadline);
  /// Releases the steps, and then ends NCCL and the Channel.
  void close(bool after_error) noexcept;

  Device& device() const { return *device_; }
  const World& world() const { return world_; }
  const Device::SideStream& side() const { return side_; }
  void enqueue(const ranks::Collective& collective, cudaStream_t stream);

  std::vector<std::string> agree(const std::string& statement) override;
  void poll() const override;
  void fail(const std::string& reason) noexcept override;
  void before_pause() const override;

 private:
  void require_open() const;
  void enqueue_alone(const ranks::Collective& collective, cudaStream_t stream) const;
  void start_guard();

  std::shared_ptr<Device> device_;
  World world_;
  Device::SideStream side_;
  bool registers_buffers_ = false;
  bool is_open_ = true;
  /// Shared, because another thread may poll while this one closes.
  std::atomic<std::shared_ptr<ranks::Channel>> channel_;
  ncclComm* nccl_ = nullptr;
  ncclComm** lender_ = nullptr;
  std::timed_mutex inside_nccl_;
  bool aborted_ = false;  // Written by the guard, and read once that has ended.
  std::jthread guard_;
};

}  // namespace stepgraph::detail
