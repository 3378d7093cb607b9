// Follows the blocks that a framework's pool hands out during a capture. A graph writes them at
// every replay, whatever the pool believes, and a capture leaves them unset.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "rules/model/access.hpp"
#include "rules/model/graphs.hpp"
#include "rules/model/timeline.hpp"

namespace stepgraph::rules {

/// A block that was born in a capture and outlived it.
struct GraphResult {
  Region block;
  trace::Event first_use;
  Access first_access = Access::unknown;
  bool is_optimizer_state = false;
  std::weak_ptr<GraphMemory> maker;

  bool is_dropped = false;
  std::uint64_t used_at = 0;    ///< The event number of its last use outside its graph.
  std::uint64_t filled_at = 0;  ///< And of the last one that set its contents.
  bool holds_unread_data = false;
  std::vector<Timeline::Mark> users;  ///< The last on each stream since the last replay.
};

/// The pooled memory of one capture.
struct GraphMemory {
  struct Span {
    std::uint64_t begin;
    std::uint64_t end;
    trace::StackPtr first_use;
    std::uint32_t allowed;
  };
  struct Import {
    std::shared_ptr<GraphResult> result;
    Access access;
  };

  std::vector<Span> spans;  ///< All its blocks, in order and with no overlap.
  std::vector<std::shared_ptr<GraphResult>> results;
  std::vector<Import> imports;  ///< Other captures' results that it uses.
  bool has_optimizer = false;
  std::uint64_t replayed_at = 0;
};

class GraphPools {
 public:
  /// `born` is the event number at which the capture began.
  void add_capture(Work& work, std::uint64_t born, const CudaState& cuda_state);
  /// Follows blocks' lives and optimizers' steps.
  void apply(const trace::Event& event, const CudaState& cuda_state);
  void check_eager(const Call& operation, Findings& findings);
  void check_launch(GraphMemory& memory, Timeline::Mark launch, const Timeline& timeline,
                    Findings& findings);

 private:
  struct Entry {
    std::uint64_t address;
    std::uint64_t bytes;
    std::shared_ptr<GraphResult> result;
  };

  std::shared_ptr<GraphResult> result_at(const Call& call, const Pointer& pointer) const;
  void check_use(GraphResult& result, Access access, std::uint64_t now, Findings& findings) const;
  void check_gradients(const GraphMemory& memory, Findings& findings) const;

  trace::RangeMap<Entry> results_;
  std::vector<std::weak_ptr<GraphMemory>> captures_;
  std::uint64_t last_update_ = 0;
};

}  // namespace stepgraph::rules
