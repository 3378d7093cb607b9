// Memory that two processes share. They take turns on one GPU.
#include <csignal>
#include <cstdlib>
#include <future>
#include <optional>
#include <stepgraph/peers.hpp>
#include <thread>

#include "ledger/file.hpp"
#include "library/kernels.hpp"
#include "library/thrown.hpp"
#include "support/files.hpp"
#include "support/ranks.hpp"

namespace {

/// Runs the hidden case "exporter" in another process, which is killed if it hangs.
class Exporter {
 public:
  Exporter() {
    const std::string command =
        fmt::format("HANDLE_FILE='{}' timeout -s KILL 60 '{}' exporter", path_,
                    std::filesystem::read_symlink("/proc/self/exe").string());
    outcome_ = std::async(std::launch::async, run_command, command);
    while (!std::filesystem::exists(path_)) {
      if (outcome_.wait_for(std::chrono::milliseconds{10}) != std::future_status::ready) continue;
      throw std::runtime_error{"the exporter ended early: " + outcome_.get().output};
    }
  }
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  ~Exporter() { std::remove(path_.c_str()); }

  std::string handle() const { return contents_of(path_); }

  /// Has it print its tensor and die, and returns what it printed.
  std::string end() {
    std::remove(path_.c_str());
    return outcome_.get().output;
  }

 private:
  ScratchFolder folder_;
  std::string path_ = folder_ / "handle";
  std::future<Outcome> outcome_;
};

}  // namespace

TEST_CASE("exporter", "[.rank]") {
  const char* path = std::getenv("HANDLE_FILE");
  REQUIRE(path != nullptr);
  sg::Context gpu;
  const auto shared = sg::shareable_zeros<float>(gpu, {3, 2});
  gpu.upload(shared, std::vector<float>{1, 2, 3, 4, 5, 6});
  sg::ledger::write_atomically(path, sg::export_tensor(gpu, shared.slice(1, 3)));
  while (std::filesystem::exists(path)) std::this_thread::sleep_for(std::chrono::milliseconds{10});
  for (const float value : gpu.download(shared)) std::printf("%g;", value);
  std::fflush(stdout);
  std::raise(SIGKILL);
}

TEST_CASE("steps write another process's tensor in every mode") {
  Exporter exporter;
  sg::Context gpu;
  const std::size_t reserved = gpu.memory().reserved_bytes;
  const auto imported = sg::import_tensor<float>(gpu, exporter.handle(), {"theirs", "peers"});
  CHECK(imported.shape().str() == "[2, 2]");
  CHECK(gpu.download(imported) == std::vector<float>{3, 4, 5, 6});
  CHECK(gpu.memory().reserved_bytes == reserved);
  CHECK_THROWS_WITH(gpu.pause("peers"), mentions("it holds 'theirs', which is imported"));
  CHECK_THROWS_WITH(sg::export_tensor(gpu, imported), mentions("it is imported"));
  for (const sg::Mode mode : {sg::Mode::replay, sg::Mode::recapture, sg::Mode::eager}) {
    sg::Step step{gpu, [&](sg::Frame& f) { f.launch(kernel::add, 1, 2, imported[1], 1); },
                  strictly(mode)};
    run(step, 10);
    step.audit();
  }
  gpu.synchronize();
  CHECK_THAT(exporter.end(), mentions("1;2;3;4;35;36;"));
}

TEST_CASE("an imported tensor outlives its exporter and a graph keeps it") {
  Exporter exporter;
  const std::string handle = exporter.handle();
  sg::Context gpu;
  auto imported = sg::import_tensor<float>(gpu, handle);
  float* const address = imported.data();
  const auto total = gpu.zeros<float>({1});
  const auto body = [&](sg::Frame& f) {
    raw_add(address, 1, f.stream());
    f.launch(kernel::add_scaled, 1, 1, total, address, nullptr);
  };
  std::optional<sg::Step> step{std::in_place, gpu, body, strictly()};
  run(*step, 5);
  gpu.synchronize();
  CHECK_THAT(exporter.end(), mentions("1;2;8;4;"));
  CHECK_THAT(thrown<sg::Error>([&] { sg::import_tensor(gpu, handle); }).what(),
             mentions("cannot import a tensor") && mentions("has ended"));

  imported = {};
  run(*step, 5);
  step->audit();
  CHECK(scalar(gpu, total) == 85);  // 4 + 5 + ... + 13
  step = std::nullopt;
  gpu.synchronize();
  cudaPointerAttributes attributes{};
  cudaPointerGetAttributes(&attributes, address);
  CHECK(attributes.type == cudaMemoryTypeUnregistered);
}

TEST_CASE("the sample of peers sums over 1000 replays and names a rank that stops") {
  CHECK(run_command(program("sample-peers")).output ==
        "rank 0 of 1: 0 wrong sums in 1000 replays\n");
  const auto outcomes = run_two_ranks(program("sample-peers"));
  INFO("rank 0: " << outcomes[0].output << "rank 1: " << outcomes[1].output);
  for (const Outcome& outcome : outcomes) {
    CHECK(outcome.exit_code == 0);
    CHECK_THAT(outcome.output,
               mentions("of 2: 0 wrong sums in 1000 replays") && !mentions("warning"));
  }
  CHECK_THAT(outcomes[0].output, mentions("rank 1 did not signal round 1004 within 5 s"));
  CHECK_THAT(outcomes[1].output, !mentions("did not signal"));
}
