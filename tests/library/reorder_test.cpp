#include <algorithm>
#include <random>

#include "cuda/graph.hpp"
#include "library/kernels.hpp"
#include "library/thrown.hpp"
#include "support/catch.hpp"

namespace {

sg::StepOptions reordered(sg::Mode mode = sg::Mode::replay) {
  sg::StepOptions options = strictly(mode);
  options.reordering.enabled = true;
  return options;
}

/// Without the two nodes that begin and end every iteration.
std::size_t chain_of(sg::Context& gpu, const sg::Step::Body& body,
                     const sg::StepOptions& options = reordered()) {
  sg::Step step{gpu, body, options};
  run(step, 5);
  step.audit();
  return step.stats().longest_chain - 2;
}

/// Launches, copies and raw launches over rows of `state` and over temporaries, with branches.
void random_body(sg::Frame& f, const sg::Tensor<int>& state, unsigned seed) {
  std::mt19937 random{seed};
  const auto row = [&] { return state[static_cast<std::int64_t>(random() % state.shape()[0])]; };
  std::vector<sg::Tensor<int>> temporaries(4);
  for (int i = 0; i < 200; ++i) {
    sg::Tensor<int>& temporary = temporaries[random() % temporaries.size()];
    const sg::Tensor<int> to = row();
    const sg::Tensor<int> from = temporary && random() % 2 == 0 ? temporary : row();
    const auto delay = static_cast<int>(random() % 16);
    const auto choice = random() % 64;
    if (choice == 0) {
      f.launch(kernel::mix, 1, 32, to.data(), from.data(), i);
    } else if (choice == 1) {
      f.run_if(every(f, 2), [&] { f.launch(kernel::mix, 1, 32, to, from, i); });
    } else if (choice == 2) {
      sg::Fork fork = f.fork();
      fork.launch(kernel::mix_early, 1, 32, to, from, i, delay);
    } else if (choice < 16) {
      temporary = f.empty<int>({32});
      sg::copy(f, temporary, to);
    } else if (choice < 20) {
      temporary = sg::sort(f, to).values;
    } else if (choice < 40) {
      f.launch(kernel::mix, 1, 32, to, from, i);
    } else {
      f.launch(kernel::mix_early, 1, 32, to, from, i, delay);
    }
  }
}

}  // namespace

TEST_CASE("random reordered steps match eager bit for bit") {
  const unsigned seed = GENERATE(range(1, 7));
  CAPTURE(seed);
  sg::Context gpu;
  const auto result_in = [&](sg::Mode mode) {
    const auto state = gpu.zeros<int>({24, 32});
    sg::iota(gpu, state);
    sg::StepOptions options = reordered(mode);
    options.reordering.extra_bytes = seed % 2 == 0 ? 0 : mebibyte;
    sg::Step step{gpu, [&](sg::Frame& f) { random_body(f, state, seed); }, options};
    run(step, mode == sg::Mode::replay ? 19 : 20);
    if (mode == sg::Mode::replay) {
      step.verify();
      CHECK(step.stats().longest_chain < step.stats().nodes * 2 / 3);
    }
    return gpu.download(state);
  };
  CHECK(result_in(sg::Mode::replay) == result_in(sg::Mode::eager));
}

TEST_CASE("only what declares its memory is reordered") {
  sg::Context gpu;
  const auto rows = gpu.zeros<float>({8, 1});
  sg::Value<float> scale{gpu};
  scale.set(1);
  const auto each_row = [&](const std::function<void(sg::Frame&, const sg::Tensor<float>&)>& work) {
    return [&rows, work](sg::Frame& f) {
      for (int i = 1; i < 8; ++i) work(f, rows[i]);
    };
  };
  const auto tensors = each_row(
      [&](auto& f, auto& row) { f.launch(kernel::add_scaled, 1, 1, row, rows[0], scale); });
  CHECK(chain_of(gpu, tensors) == 1);
  CHECK(chain_of(gpu, tensors, strictly()) == 7);
  CHECK(chain_of(gpu, each_row([](auto& f, auto& row) {
                   f.call({}, {row}, [&](cudaStream_t stream) {
                     raw_add(row.data(), 1, stream);
                     packed_add(row.data(), 1, stream);
                   });
                 })) == 2);
  CHECK(chain_of(gpu, each_row([&](auto& f, auto& row) {  // It takes an address that it left out.
                   f.call({}, {row},
                          [&](cudaStream_t stream) { raw_add(rows[0].data(), 1, stream); });
                 })) == 7);
  CHECK(chain_of(gpu, each_row([](auto& f, auto& row) { raw_add(row.data(), 1, f.stream()); })) ==
        7);
  CHECK(chain_of(gpu, each_row([&](auto& f, auto& row) {
                   f.launch(kernel::add_scaled, 1, 1, row, rows[0].data(), nullptr);
                 })) == 7);
  CHECK(chain_of(gpu, each_row([](auto& f, auto& row) {
                   f.launch(kernel::apply, 1, 1, kernel::Update{true, row.data(), 1});
                 })) == 7);
}

TEST_CASE("an operation inside a call hides nothing from it") {
  sg::Context gpu;
  const auto shared = gpu.zeros<float>({1});
  const auto rows = gpu.zeros<float>({2, 1});
  float* const raw = shared.data();
  const bool takes_address = GENERATE(false, true);
  const auto body = [&](sg::Frame& f) {
    f.call({}, {rows[0]}, [&](cudaStream_t stream) {
      f.launch(kernel::add_scaled, 1, 1, rows[0], shared, nullptr);
      takes_address ? raw_add(shared.data(), 1, stream) : f.launch(kernel::add, 1, 1, raw, 1.F);
    });
    f.launch(kernel::add_scaled, 1, 1, rows[1], shared, nullptr);
  };
  CHECK(chain_of(gpu, body) == 3);
  CHECK(gpu.download(rows) == std::vector{10.F, 15.F});
}

TEST_CASE("a call that joins a foreign fork does not claim its work") {
  sg::Context gpu;
  ForeignStream side;
  const auto rows = gpu.zeros<float>({3, 1});
  const auto body = [&](sg::Frame& f) {
    side.fork_from(f.stream());
    raw_sleep(2000, side.get());
    raw_add(rows[0].data(), 1, side.get());
    f.call({}, {rows[1]}, [&](cudaStream_t stream) {
      side.join_to(stream);
      raw_add(rows[1].data(), 1, stream);
    });
    f.launch(kernel::add_scaled, 1, 1, rows[2], rows[0], nullptr);
  };
  CHECK(chain_of(gpu, body) == 4);
  CHECK(gpu.download(rows) == std::vector{5.F, 5.F, 15.F});
}

TEST_CASE("reused memory orders work unless there is memory to spare") {
  sg::Context gpu;
  const auto rows = gpu.zeros<float>({4, 1});
  const auto body = [&](sg::Frame& f) {
    for (int i = 0; i < 4; ++i) {
      f.launch(kernel::add_scaled, 1, 1, rows[i], f.full<float>({1}, 1), nullptr);
    }
  };
  sg::StepOptions tight = reordered();
  tight.reordering.extra_bytes = 0;
  CHECK(chain_of(gpu, body, tight) == 8);
  CHECK(chain_of(gpu, body) == 2);
  CHECK(gpu.download(rows) == std::vector<float>(4, 10));
}

TEST_CASE("a graph that allocates for itself keeps its order") {
  sg::Context gpu;
  const auto rows = gpu.zeros<float>({2, 1});
  const auto body = [&](sg::Frame& f) {
    void* scratch = nullptr;
    REQUIRE(cudaMallocAsync(&scratch, 256, f.stream()) == cudaSuccess);
    for (int i = 0; i < 2; ++i) f.launch(kernel::add, 1, 1, rows[i], 1.F);
    REQUIRE(cudaFreeAsync(scratch, f.stream()) == cudaSuccess);
  };
  CHECK(chain_of(gpu, body) == 4);
}

TEST_CASE("only kernels that wait for themselves start early") {
  sg::Context gpu;
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  const auto value = gpu.zeros<int>({1});
  const auto beside = gpu.zeros<int>({1});
  const auto also_beside = gpu.zeros<int>({1});
  sg::StepOptions options = reordered();
  options.reordering.early_starts = GENERATE(true, false);
  std::ptrdiff_t early = -1;
  options.hooks.after_capture = [&](cudaGraph_t graph) {
    early = 0;
    for (cudaGraphNode_t node : sg::cuda::nodes_of(graph)) {
      early += std::ranges::count(sg::cuda::dependencies_of(node).data,
                                  cudaGraphDependencyTypeProgrammatic, &cudaGraphEdgeData::type);
    }
  };
  const auto body = [&](sg::Frame& f) {
    for (int i = 0; i < 3; ++i) f.launch(kernel::mix_early, 1, 1, value, value, 1, 20);
    f.launch(kernel::mix, 1, 1, beside, value, 1);  // These two get new edges, which must be full.
    f.launch(kernel::mix, 1, 1, also_beside, value, 1);
    f.launch(kernel::mix, 1, 1, value, value, 1);
  };
  CHECK(chain_of(gpu, body, options) == 5);
  CHECK(early == (options.reordering.early_starts && major >= 9 ? 3 : 0));
}

TEST_CASE("verify exposes a wrong declaration every time") {
  sg::Context gpu;
  const auto shared = gpu.zeros<int>({1}, "shared");
  const auto unused = gpu.zeros<int>({1});
  const auto total = gpu.zeros<int>({1}, "total");
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.launch(kernel::write_to_const, 1, 1, unused, shared);
                  f.launch(kernel::mix_early, 1, 1, total, shared, 0, 200);  // Too slow to race.
                },
                reordered()};
  run(step, GENERATE(0, 6));
  const auto error = thrown<sg::VerifyError>([&] { step.verify(); });
  CHECK(error.tensor() == "total");
  CHECK_THAT(error.what(), mentions("does not declare"));
}

TEST_CASE("a profile times sections and finds the critical path", "[alone]") {
  sg::Context gpu;
  const auto rows = gpu.zeros<int>({3, 1});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.section("beside");
                  f.launch(kernel::mix_early, 1, 1, rows[0], rows[2], 1, 300);
                  f.section("main");
                  f.launch(kernel::mix_early, 1, 1, rows[1], rows[2], 1, 500);
                  f.launch(kernel::mix_early, 1, 1, rows[1], rows[0], 1, 500);
                },
                reordered()};
  CHECK_THROWS_AS(step.profile(), sg::UsageError);
  run(step, 4);
  const sg::Profile profile = step.profile();
  INFO(profile.text());
  CHECK(step.state().iteration == 5);
  CHECK(gpu.download(rows)[0] == 121);
  REQUIRE(profile.sections.size() == 3);
  CHECK(std::abs(profile.sections[1].seconds - 300e-6) < 50e-6);
  CHECK(profile.sections[1].critical_seconds == 0);
  CHECK(std::abs(profile.sections[2].critical_seconds - 1000e-6) < 80e-6);
  CHECK_THAT(profile.kernels.front().name, mentions("mix_early"));
}
