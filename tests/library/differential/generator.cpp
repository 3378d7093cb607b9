#include <algorithm>
#include <optional>

#include "library/differential/program.hpp"

namespace differential {
namespace {

using Kind = Operation::Kind;
using Way = Operation::Way;

class Generator {
 public:
  explicit Generator(std::mt19937& random) : random_{random} {
    for (int tensor = 0; tensor < first_temporary; ++tensor) {
      add_parts(tensor, tensor == value ? 1 : fixed_size, true);
    }
  }

  Program make() {
    // Bodies that never take an address reuse memory in another way, so they must be common.
    raw_from_ = below(3) == 0 ? 1000 : below(30);
    has_breaks_ = below(3) == 0;
    program_.operations = block(10 + below(50), false);
    return program_;
  }

 private:
  struct Known {
    Part part;
    bool is_written;
    std::size_t depth;
  };
  struct Use {
    Part part;
    bool writes;
    bool on_fork;
  };
  struct Level {
    std::optional<bool> is_fork_foreign;
    std::vector<Use> since_fork;
  };

  int below(std::size_t end) { return static_cast<int>(random_() % end); }

  void add_parts(int tensor, int size, bool is_written) {
    const int half = (size + 1) / 2;
    parts_.push_back({{tensor, 0, half}, is_written, levels_.size()});
    if (size > 1) parts_.push_back({{tensor, half, size - half}, is_written, levels_.size()});
  }

  /// An arm is on the main stream of every level around it.
  bool races(const Use& use) const {
    return std::ranges::any_of(levels_, [&](const Level& level) {
      const bool on_fork = use.on_fork && &level == &levels_.back();
      return std::ranges::any_of(level.since_fork, [&](const Use& other) {
        return other.part == use.part && other.on_fork != on_fork && (other.writes || use.writes);
      });
    });
  }

  void note(const Use& use) {
    for (Level& level : levels_) {
      if (!level.is_fork_foreign) continue;
      level.since_fork.push_back({use.part, use.writes, use.on_fork && &level == &levels_.back()});
    }
  }

  Known* pick(bool writes, bool on_fork) {
    for (int tries = 0; tries < 20; ++tries) {
      const std::size_t recent = below(2) == 0 ? parts_.size() : 4;
      Known& known = parts_[parts_.size() - 1 - below(recent)];
      const int tensor = known.part.tensor;
      const bool fits = writes ? tensor != input && tensor != value : known.is_written;
      if (is_output(tensor) && (levels_.size() > 1 || !writes)) continue;
      if (fits && !races({known.part, writes, on_fork})) return &known;
    }
    return nullptr;
  }

  std::optional<Operation> blend() {
    const std::optional<bool>& fork = levels_.back().is_fork_foreign;
    Operation made{.salt = below(1000), .on_fork = fork && below(2) == 0};
    const Known* from = pick(false, made.on_fork);
    Known* to = pick(true, made.on_fork);
    if (from == nullptr || to == nullptr) return std::nullopt;
    made.to = to->part;
    made.from = from->part;
    if (to->is_written) made.how = kernel::Blend::accumulate;
    to->is_written = true;
    made.microseconds = below(4) == 0 ? below(60) : 0;
    if (made.on_fork && fork.value_or(false)) {
      made.way = below(2) == 0 ? Way::raw : Way::remembered;
    } else if (++blends_ > raw_from_) {
      made.way = static_cast<Way>(below(below(4) == 0 ? 5 : 4));
    }
    note({made.from, false, made.on_fork});
    note({made.to, true, made.on_fork});
    return made;
  }

  void branch(std::vector<Operation>& into, bool in_loop) {
    const Known* from = pick(false, false);
    if (from == nullptr) return;
    const Part condition{program_.tensors++, 0, 1};
    note({from->part, false, false});
    into.push_back({.kind = Kind::make, .to = condition});
    into.push_back({.to = condition, .from = from->part, .how = kernel::Blend::below_three});
    Operation made{.kind = below(3) == 0 ? Kind::repeat : Kind::choose, .to = condition};
    made.then = arm(in_loop || made.kind == Kind::repeat);
    if (made.kind == Kind::choose && below(2) == 0) made.otherwise = arm(in_loop);
    into.push_back(std::move(made));
    into.push_back({.kind = Kind::drop, .to = condition});
  }

  /// It may not run, so what it writes or makes does not count afterward.
  std::vector<Operation> arm(bool in_loop) {
    const std::vector<Known> before = parts_;
    std::vector<Operation> operations = block(1 + below(8), in_loop);
    std::erase_if(parts_, [&](const Known& known) { return known.depth > levels_.size(); });
    for (Known& known : parts_) {
      known.is_written = std::ranges::find(before, known.part, &Known::part)->is_written;
    }
    return operations;
  }

  void drop(std::vector<Operation>& into, bool in_loop) {
    const Known known = parts_[parts_.size() - 1 - below(6)];
    if (known.part.tensor < first_temporary || (in_loop && known.depth < levels_.size())) return;
    std::erase_if(parts_,
                  [&](const Known& other) { return other.part.tensor == known.part.tensor; });
    into.push_back({.kind = Kind::drop, .to = known.part});
  }

  void fork_or_join(std::vector<Operation>& into) {
    Level& level = levels_.back();
    const bool opens = !level.is_fork_foreign;
    level = {opens ? std::optional{below(2) == 0} : std::nullopt, {}};
    into.push_back({.kind = opens ? Kind::fork : Kind::join,
                    .is_foreign = level.is_fork_foreign.value_or(false)});
  }

  std::vector<Operation> block(int length, bool in_loop) {
    levels_.emplace_back();
    std::vector<Operation> operations;
    for (int i = 0; i < length; ++i) {
      const int choice = below(40);
      if (choice < 21) {
        if (auto made = blend()) operations.push_back(std::move(*made));
      } else if (choice < 28) {
        const int size = below(2) == 0 ? 2 : 2 + below(200);
        operations.push_back({.kind = Kind::make, .to = {program_.tensors, 0, size}});
        add_parts(program_.tensors++, size, false);
      } else if (choice < 35) {
        drop(operations, in_loop);
      } else if (choice < 38) {
        fork_or_join(operations);
      } else if (choice == 38 && levels_.size() <= most_depth) {
        branch(operations, in_loop);
      } else if (has_breaks_ && levels_.size() == 1 && !levels_.back().is_fork_foreign) {
        operations.push_back({.kind = Kind::interrupt, .salt = below(3)});
        program_.has_break = true;
      }
    }
    if (levels_.back().is_fork_foreign) fork_or_join(operations);
    // So that what is still in the temporaries reaches a result.
    for (const Known& known : parts_) {
      if (levels_.size() > 1 || known.part.tensor < first_temporary || !known.is_written) continue;
      operations.push_back(
          {.to = {1, 0, fixed_size / 2}, .from = known.part, .how = kernel::Blend::accumulate});
    }
    levels_.pop_back();
    return operations;
  }

  std::mt19937& random_;
  Program program_;
  std::vector<Known> parts_;
  std::vector<Level> levels_;
  int raw_from_ = 0;
  int blends_ = 0;
  bool has_breaks_ = false;
};

}  // namespace

Program make_program(std::mt19937& random) { return Generator{random}.make(); }

}  // namespace differential
