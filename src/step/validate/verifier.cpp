#include "step/validate/verifier.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "cuda/graph.hpp"
#include "ledger/range_set.hpp"
#include "step/validate/inspection.hpp"
#include "step/validate/saved_state.hpp"

namespace stepgraph::detail {
namespace {

/// The memory that an iteration may change, as it was before.
class State {
 public:
  explicit State(Launcher& launcher)
      : device_{launcher.device()},
        mailbox_{&launcher.setup().exchange->mailbox()},
        saved_{device_} {
    device_.pool().wait_for_device();
    std::erase_if(device_.scratch(), [](const auto& entry) {
      return entry.second.tensor && entry.second.tensor->expired();
    });
    for (const auto& [memory, scratch] : device_.scratch()) {
      const auto begin = reinterpret_cast<std::uintptr_t>(memory);
      scratch_.add({begin, begin + scratch.bytes});
    }
    for (const auto& storage : launcher.device().pool().storages()) {
      if (storage->obstacle().empty()) add(storage);
    }
    for (const auto& [address, storage] : launcher.device().registered()) add(storage);
  }

  /// Adds the views that the body used, and the other allocations that the graph points into, so
  /// that they are not updated twice. Returns how many of those will not be compared.
  std::size_t add_reached(const Recording& recording, const plan::Graph& graph, Pool& pool) {
    for (const auto& storage : recording.footprint.used) {
      if (dynamic_cast<const PortStorage*>(storage.get()) == nullptr) add(storage);
    }
    std::size_t unnamed = 0;
    for (const auto [address, bytes] : foreign_memory(graph, pool)) {
      const ledger::Range whole{address, address + bytes};
      if (covered_.within(whole).empty() && !scratch_.gaps(whole).empty()) ++unnamed;
      save(whole, nullptr);
    }
    return unnamed;
  }

  void restore() const { saved_.restore(); }

  /// The named parts as they are now, in the order in which the body first used them.
  SavedState results(const Recording& recording) const {
    std::unordered_map<const Storage*, std::size_t> order;
    for (const auto& storage : recording.footprint.used) {
      const auto* port = dynamic_cast<const PortStorage*>(storage.get());
      order.emplace(port != nullptr ? &port->buffer() : storage.get(), order.size());
    }
    std::vector<SavedState::Part> parts;
    for (const SavedState::Part& part : saved_.parts()) {
      if (part.storage) parts.push_back({part.address, part.bytes, part.storage, part.offset});
    }
    std::ranges::stable_sort(parts, {}, [&](const SavedState::Part& part) {
      const auto found = order.find(part.storage.get());
      return found != order.end() ? found->second : order.size();
    });
    device_.pool().wait_for_device();
    SavedState now{device_};
    for (SavedState::Part& part : parts) now.save(std::move(part));
    return now;
  }

 private:
  void add(const std::shared_ptr<Storage>& storage) {
    if (storage.get() == mailbox_) return;  // It counts launches, which are not undone.
    const auto begin = reinterpret_cast<std::uintptr_t>(address_of<std::byte>(*storage));
    if (covered_.gaps({begin, begin + storage->bytes()}).empty()) return;
    covered_.add({begin, begin + storage->bytes()});
    save({begin, begin + storage->bytes()}, storage);
  }

  void save(ledger::Range whole, const std::shared_ptr<Storage>& storage) {
    for (const ledger::Range part : scratch_.gaps(whole)) {
      saved_.save({reinterpret_cast<std::byte*>(part.begin), part.bytes(), storage,
                   part.begin - whole.begin});
    }
  }

  Device& device_;
  const Storage* mailbox_;
  SavedState saved_;
  ledger::RangeSet covered_;
  ledger::RangeSet scratch_;
};

/// Peers would hear each signal twice, and lose what they had written when the state is put back.
void refuse_peer_memory(const Recording& recording) {
  for (const auto& storage : recording.footprint.used) {
    if (!storage->is_shared_with_peers()) continue;
    throw UsageError{fmt::format(
        "verify() would run the step twice over {}, which peers may be using; use audit()",
        storage->describe())};
  }
}

struct Mismatch {
  std::string tensor;
  std::string text;
};

std::optional<Mismatch> first_mismatch(const SavedState& eager, double tolerance) {
  for (const SavedState::Part& part : eager.parts()) {
    const auto difference =
        find_difference(part.storage->dtype(), part.contents, eager.read(part), tolerance);
    if (!difference) continue;
    return Mismatch{
        part.storage->name(),
        fmt::format("{} differs in {} of its elements: element {} is {:.9g} after the eager step, "
                    "and {:.9g} after the graph",
                    part.storage->describe(), difference->count,
                    difference->first + part.offset / size_of(part.storage->dtype()),
                    difference->in_a, difference->in_b)};
  }
  return std::nullopt;
}

}  // namespace

void verify_iteration(const Verification& job) {
  Launcher& launcher = job.launcher;
  const StepOptions& options = launcher.setup().options;
  const auto refuse_breaks = [&] {
    if (launcher.has_breaks()) throw UsageError{"verify() would run the step's Break twice"};
  };
  refuse_breaks();
  launcher.deliver();
  State state{launcher};

  const plan::Order order = launcher.setup().order();
  const ledger::Layout plan =
      job.live != nullptr ? job.live->footprint.layout
                          : launcher.setup().planned(job.capture(nullptr, order).footprint.layout);
  Recording first = job.capture(&plan, order);
  refuse_breaks();
  Recording second = job.capture(&plan, order);
  std::optional<Recording> contrary;
  if (order == plan::Order::by_data) contrary = job.capture(&plan, plan::Order::contrary);
  const plan::Graph& graph = job.validator.prepare(second);
  refuse_peer_memory(second);
  if (job.live != nullptr) refuse_peer_memory(*job.live);
  std::string problems;
  Findings findings = job.validator.compare(job.validator.prepare(first), graph);
  if (has_error(findings)) {
    problems = "its body advances host state, for two captures in a row differ";
  } else if (job.live != nullptr) {
    findings = job.validator.compare(job.live->graph().model, graph);
    if (has_error(findings)) problems = "it has drifted from its graph";
  }
  Pool& pool = launcher.device().pool();
  const std::size_t unnamed = state.add_reached(second, graph, pool);
  if (job.live != nullptr) state.add_reached(*job.live, job.live->graph().model, pool);
  const Executable stand_in =
      job.live != nullptr ? Executable{} : instantiate(second, launcher.device().stream());

  const Recording& recording = job.live != nullptr ? *job.live : second;
  std::optional<Mismatch> mismatch;
  try {
    state.restore();  // Undoes any work that escaped the captures.
    launcher.rehearse();
    const SavedState eager = state.results(recording);
    state.restore();
    std::optional<Mismatch> in_contrary_order;
    if (contrary) {
      launcher.launch(instantiate(*contrary, launcher.device().stream()), *contrary, [&] {
        in_contrary_order = first_mismatch(eager, job.tolerance);
        return false;
      });
      state.restore();
    }
    if (in_contrary_order) {
      in_contrary_order->text +=
          ", run in another order that its declarations allow; a launch or a call may use memory "
          "that it does not declare";
    }
    launcher.launch(job.live != nullptr ? job.executable : stand_in, recording, [&] {
      mismatch = in_contrary_order ? in_contrary_order : first_mismatch(eager, job.tolerance);
      return !mismatch && problems.empty();
    });
    if (mismatch) problems += (problems.empty() ? "" : "; ") + mismatch->text;
    if (!problems.empty()) {
      throw VerifyError{
          hazard_error(fmt::format("'{}' fails verification: {}", options.name, problems),
                       findings),
          mismatch ? mismatch->tensor : ""};
    }
  } catch (...) {
    state.restore();
    launcher.setup().phase.reach(Progress::none);
    throw;
  }
  if (unnamed > 0) {
    options.on_warning(
        fmt::format("verify() of '{}' did not compare {} allocations outside the pool; "
                    "register those that hold training state",
                    options.name, unnamed));
  }
}

}  // namespace stepgraph::detail
