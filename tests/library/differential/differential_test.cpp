// Random bodies against a host model. Two threads each run seeds with a Context of their own.
// STEPGRAPH_SEEDS="FIRST COUNT" chooses other seeds.
#include <cstdlib>
#include <future>
#include <sstream>
#include <thread>

#include "library/differential/machine.hpp"
#include "support/catch.hpp"

using namespace differential;

namespace {

constexpr int step_count = 2;
constexpr int key_count = 2;

class Trial {
 public:
  explicit Trial(unsigned seed) : random_{seed} {
    const bool validates = below(4) == 0;
    for (auto& variants : programs_) {
      for (Program& program : variants) program = make_program(random_);
      const auto body = [&](sg::Frame& f) { machine_.run_body(f, variants.at(f.key()[0])); };
      steps_.emplace_back(machine_.gpu, body, options(validates));
    }
  }

  /// Throws if anything differs from the model.
  void run() {
    std::array<std::vector<Model::Result>, output_count> results;
    const auto gather = [&](bool waits) {
      for (int i = 0; i < output_count; ++i) {
        auto& output = machine_.outputs[i];
        for (auto& [iteration, elements] : waits ? output.flush() : output.drain()) {
          results.at(i).push_back({iteration, std::move(elements)});
        }
      }
    };
    {
      const bool has_logger = below(3) == 0;
      const std::jthread logger{[&](const std::stop_token& stop) {
        for (; has_logger && !stop.stop_requested(); gather(false)) {
          std::this_thread::sleep_for(std::chrono::microseconds{200});
        }
      }};
      for (int turn = 0; turn < 32; ++turn) take_turn();
    }
    gather(true);
    for (int i = 0; i < lasting_count; ++i) {
      if (machine_.gpu.download(machine_.lasting[i]) != model_.tensors[i]) {
        throw std::logic_error{"a lasting tensor differs"};
      }
    }
    if (results != model_.results) throw std::logic_error{"an Output differs"};
  }

 private:
  int below(int end) { return static_cast<int>(random_() % end); }

  sg::StepOptions options(bool validates) {
    sg::StepOptions made = in_mode(static_cast<sg::Mode>(below(5) % 3), below(4));
    made.validation.enabled = validates;
    made.validation.audit_every = 4;
    made.reordering.enabled = below(2) == 0;
    made.reordering.extra_bytes = below(2) * 1024;
    made.max_variants = below(8) == 0 ? 1 : key_count;
    made.on_warning = [](const std::string& text) {
      const bool is_expected = is_about_cupti(text) || text.find("after a Break") != text.npos ||
                               text.find("keeps warming up") != text.npos;
      if (!is_expected) throw std::logic_error{text};
    };
    return made;
  }

  void take_turn() {
    const int index = below(step_count);
    const int key = below(4) == 0 ? 1 : 0;
    sg::Step& step = steps_[index];
    const Program& program = programs_.at(index).at(key);
    const int choice = below(64);
    if (choice == 0) step.reset();
    if (choice == 1) machine_.gpu.release_unused();
    if (choice == 2 || choice == 3) {
      const char* tag = choice == 2 ? sg::default_tag : sg::temporaries_tag;
      machine_.gpu.pause(tag);
      machine_.gpu.resume(tag);
    }
    if (choice >= 4 && choice < 8) step.audit();
    if (below(2) == 0) machine_.scalar.set(model_.tensors[value][0] = below(1000));
    for (int& element : model_.tensors[input]) element = below(1000);
    machine_.batch.set(model_.tensors[input]);
    model_.run(program, step.state().iteration);
    choice == 8 && !program.has_break ? step.verify(0, sg::Key{key}) : step.run(sg::Key{key});
  }

  std::mt19937 random_;
  Machine machine_;
  Model model_;
  std::array<std::array<Program, key_count>, step_count> programs_;
  std::vector<sg::Step> steps_;
};

/// Returns a line for each seed that fails.
std::string failures_among(unsigned first, unsigned end, unsigned stride) {
  std::string failures;
  for (unsigned seed = first; seed < end; seed += stride) {
    try {
      Trial{seed}.run();
    } catch (const std::exception& error) {
      failures += "seed " + std::to_string(seed) + ": " + error.what() + "\n";
    }
  }
  return failures;
}

}  // namespace

TEST_CASE("random bodies match a host model") {
  unsigned first = 0;
  unsigned count = 40;
  if (const char* seeds = std::getenv("STEPGRAPH_SEEDS")) {
    REQUIRE(static_cast<bool>(std::istringstream{seeds} >> first >> count));
  }
  auto odd = std::async(std::launch::async, failures_among, first + 1, first + count, 2);
  const std::string failures = failures_among(first, first + count, 2) + odd.get();
  INFO(failures);
  CHECK(failures.empty());
}
