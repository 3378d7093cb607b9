// The exceptions that stepgraph throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace stepgraph {

/// How much of an iteration reached the device before an error.
enum class Progress {
  none,     ///< Nothing is lost, and `run()` may be called again.
  partial,  ///< Some of it may have run. `run()` refuses until `reset()`.
  complete  ///< All of it was launched, and it counts as an iteration.
};

/// The base of stepgraph's exceptions. It is thrown itself for a failure that has no class of its
/// own, such as a file that cannot be written.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  /// For an error that left a Step, whether the iteration can be tried again; `none` for any other.
  Progress progress() const noexcept { return progress_; }

  /// Called by the Step that the error leaves. `note` is added to the message.
  void set_progress(Progress progress, const std::string& note) {
    std::runtime_error::operator=(std::runtime_error{what() + note});
    progress_ = progress;
  }

 private:
  Progress progress_ = Progress::none;
};

/// A call broke one of the library's contracts.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// A CUDA call failed.
class CudaError : public Error {
 public:
  /// `message` becomes `what()` unchanged.
  CudaError(const std::string& message, int code) : Error{message}, code_{code} {}

  /// The `cudaError_t` that the call returned.
  int code() const noexcept { return code_; }

 private:
  int code_;
};

/// The pool could not get memory. The message names the largest holders.
class OutOfMemory : public Error {
 public:
  /// Both sizes are in bytes.
  OutOfMemory(const std::string& message, std::size_t requested, std::size_t available)
      : Error{message}, requested_{requested}, available_{available} {}

  /// The size of the request that failed.
  std::size_t requested_bytes() const noexcept { return requested_; }
  /// What the device, or the pool's limit, had left.
  std::size_t free_bytes() const noexcept { return available_; }

 private:
  std::size_t requested_;
  std::size_t available_;
};

/// The device made no progress within the Context's deadline. The work may still end, so the call
/// may be tried again, unless the Context has a Communicator.
class DeadlineError : public Error {
 public:
  /// `message` becomes `what()` unchanged, so it should itself name the iteration and the section.
  DeadlineError(const std::string& message, std::int64_t iteration, const std::string& section)
      : Error{message},
        iteration_{iteration},
        section_{std::make_shared<const std::string>(section)} {}

  /// The oldest iteration that has not ended, or -1 if the work is no step's.
  std::int64_t iteration() const noexcept { return iteration_; }
  /// The last `Frame::section` that the device passed in it. Empty if there was none.
  const std::string& section() const noexcept { return *section_; }

 private:
  std::int64_t iteration_;
  std::shared_ptr<const std::string> section_;
};

/// A rank is missing, has failed or is out of step, or NCCL has reported an error.
class RankError : public Error {
 public:
  /// Give a `rank` of -1 if it is not known.
  RankError(const std::string& message, int rank) : Error{message}, rank_{rank} {}

  /// The first rank at fault, or -1 if that is not known.
  int rank() const noexcept { return rank_; }

 private:
  int rank_;
};

/// An iteration failed because of another exception, such as one that its body threw.
class StepError : public Error {
 public:
  /// Keeps `cause` alive for as long as any copy of the error.
  StepError(const std::string& message, std::exception_ptr cause)
      : Error{message}, cause_{std::move(cause)} {}

  /// The original exception, for `std::rethrow_exception`.
  const std::exception_ptr& cause() const noexcept { return cause_; }

 private:
  std::exception_ptr cause_;
};

/// A step could not be captured or instantiated.
class CaptureError : public StepError {
 public:
  using StepError::StepError;
};

/// One way in which a replay would differ from the eager step.
struct Hazard {
  std::string rule;  ///< An id from docs/rules.md.
  /// What is wrong, without the location or the fix.
  std::string message;
  /// The user's own `file` and `line`; empty and 0 where they are not known.
  std::string file{};
  int line = 0;
};

/// A step has hazards. The message is the whole report.
class HazardError : public Error {
 public:
  /// `report` becomes `what()`.
  HazardError(const std::string& report, std::vector<Hazard> hazards)
      : Error{report}, hazards_{std::make_shared<const std::vector<Hazard>>(std::move(hazards))} {}

  /// The report's errors, as data. Its notes, which are the findings that are not certain, are left
  /// out.
  const std::vector<Hazard>& hazards() const noexcept { return *hazards_; }

 private:
  std::shared_ptr<const std::vector<Hazard>> hazards_;  // Shared, so that copying cannot throw.
};

/// An audit found that the body no longer does what its graph does.
class DriftError : public HazardError {
 public:
  /// Takes its report and its list from `hazards`.
  DriftError(const HazardError& hazards, std::int64_t last_verified)
      : HazardError{hazards}, last_verified_{last_verified} {}

  /// The last iteration at which the two agreed. Later ones may be wrong.
  std::int64_t last_verified() const noexcept { return last_verified_; }

 private:
  std::int64_t last_verified_;
};

/// `Step::verify()` found a tensor that differs, or hazards, or both.
class VerifyError : public HazardError {
 public:
  /// Takes its report and its list from `hazards`.
  VerifyError(const HazardError& hazards, const std::string& tensor)
      : HazardError{hazards}, tensor_{std::make_shared<const std::string>(tensor)} {}

  /// The name of the first tensor that differs. Empty if none does, or if it has no name.
  const std::string& tensor() const noexcept { return *tensor_; }

 private:
  std::shared_ptr<const std::string> tensor_;
};

}  // namespace stepgraph
