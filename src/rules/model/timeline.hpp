// Which work is known to come before which, through streams, events and the host's waits.
#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>

#include "rules/model/cuda_state.hpp"

namespace stepgraph::rules {

class Timeline {
 public:
  /// A piece of work, by its stream and its event's number.
  struct Mark {
    std::uint64_t stream = trace::no_stream;
    std::uint64_t number = 0;
  };

  void apply(const trace::Event& event, std::uint64_t number, const CudaState& cuda_state);
  /// Whether what is put on `stream` from now on comes after `work`.
  bool comes_after(std::uint64_t stream, Mark work) const;
  /// Whether the host has waited for it.
  bool is_done(Mark work) const { return has(host_, work); }

 private:
  /// For each stream, the number of its last work that is known to come before.
  using Clock = std::map<std::uint64_t, std::uint64_t>;

  static bool has(const Clock& clock, Mark work);
  static void merge(Clock& into, const Clock& from);
  Clock& clock_of(std::uint64_t stream, const CudaState& cuda_state);
  void merge_event(Clock& into, std::uint64_t event) const;
  void merge_all(Clock& into) const;

  std::unordered_map<std::uint64_t, Clock> streams_;
  std::unordered_map<std::uint64_t, Clock> events_;
  Clock host_;
};

}  // namespace stepgraph::rules
