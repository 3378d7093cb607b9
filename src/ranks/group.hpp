#pragma once

#include "memory/device.hpp"
#include "ranks/connection.hpp"
#include "ranks/split.hpp"
#include "step/rank_agreement.hpp"

namespace stepgraph::detail {

/// The state of a Communicator: a Connection on the device, and a place on the job's Channel. A
/// group of one, or a fake one, has neither.
class Group final : public Participant {
 public:
  /// The device must be current. One of `connect`, `borrow` and `split_from` follows.
  explicit Group(std::shared_ptr<Device> device);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() override = default;

  void connect(const World& world, Seconds deadline);
  void borrow(ncclComm*& communicator, Seconds deadline);
  void split_from(Group& parent, const std::vector<int>& members);
  /// Releases the steps, and then ends NCCL and leaves the Channel.
  void close(bool after_error) noexcept;

  Device& device() const { return *device_; }
  int rank() const { return membership_.rank; }
  int size() const { return static_cast<int>(membership_.job_ranks.size()); }
  const Device::SideStream& side() const { return side_; }
  void enqueue(const ranks::Collective& collective, cudaStream_t stream);
  void enqueue(const ranks::Transfer& transfer, cudaStream_t stream);

  std::vector<std::string> agree(const std::string& statement) override;
  int job_rank(int rank) const override { return membership_.job_ranks.at(rank); }
  void poll() const override;
  void fail(const std::string& reason) noexcept override;
  void before_pause() const override;

 private:
  struct Job;

  void require_open() const;

  std::shared_ptr<Device> device_;
  ranks::Membership membership_;
  Device::SideStream side_;
  bool registers_buffers_ = false;
  bool is_open_ = true;
  /// Atomic, because another thread may poll while this one closes.
  std::atomic<std::shared_ptr<Job>> job_;
  std::unique_ptr<ranks::Connection> connection_;
  ncclComm** lender_ = nullptr;
};

}  // namespace stepgraph::detail
