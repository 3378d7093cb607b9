// Follows the lasting buffers that graphs read, to find those that the program no longer fills.
#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>

#include "rules/model/graphs.hpp"

namespace stepgraph::rules {

class GraphInputs {
 public:
  void add_graph(const Work& work);
  void apply(const trace::Event& event);
  void add_eager(const Call& operation, const CudaState& cuda_state);
  /// The code that used to fill one of the graph's buffers now fills another.
  void check_rebound(const Graph& graph, const CudaState& cuda_state, Findings& findings);
  /// One of them has new pages, which nothing has written.
  void check_remapped(const Graph& graph, const CudaState& cuda_state, Findings& findings);

 private:
  /// What the code at one place has filled since the last launch.
  struct Filler {
    std::uint64_t elsewhere = 0;  ///< A buffer that nothing has read, by its birth.
    int times_ignored = 0;
  };

  void note_write(const Call& operation, const Pointer& pointer, const CudaState& cuda_state);
  void clear_blank(std::uint64_t begin, std::uint64_t end);

  std::unordered_map<std::uint64_t, Filler> fillers_;            // By Region::filler.
  std::unordered_map<std::uint64_t, std::uint64_t> written_at_;  // By an input's address.
  std::map<std::uint64_t, std::uint64_t> blank_;  // The ends of mapped and unwritten ranges.
};

}  // namespace stepgraph::rules
