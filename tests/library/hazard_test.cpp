// Each rule, through the library's own hooks: a body that breaks it, and a twin that does not.
#include <algorithm>
#include <set>
#include <thread>

#include "library/counting_rig.hpp"
#include "library/kernels.hpp"
#include "library/thrown.hpp"

/// Marks the statement that the report must point at.
#define HAZARD(...) (rig.line = __LINE__, (__VA_ARGS__))

namespace {

struct Rig : CountingRig {
  Rig() {
    cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof(float));
    *pinned = 0;
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaEventRecord(event, side.get());
    gpu.synchronize();
  }
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() {
    cudaDeviceSynchronize();
    for (void* block : blocks) cudaFree(block);
    cudaEventDestroy(event);
    cudaFreeHost(pinned);
  }

  /// The step must be refused before any graph is launched, with `rule` at the marked line.
  sg::HazardError fires(const std::string& rule, const Body& body, int warm_up = 3) {
    sg::Step step = make(body, warm_up);
    run(step, warm_up);
    const auto error = thrown<sg::HazardError>([&] { step.run(); });
    INFO(error.what());
    CHECK(std::ranges::any_of(error.hazards(), [&](const sg::Hazard& hazard) {
      return hazard.rule == rule && hazard.line == line && hazard.file.ends_with("hazard_test.cpp");
    }));
    CHECK_THAT(error.what(), mentions("help:"));
    CHECK(step.stats().replays == 0);
    return error;
  }

  void stays_quiet(const Body& body) {
    warnings.clear();
    sg::Step step = make(body);
    run(step, 6);
    step.audit();
    CHECK(step.stats().replays == 3);
    CAPTURE(warnings);
    CHECK(warnings.empty());
  }

  sg::Tensor<float> other = gpu.zeros<float>({2});
  ForeignStream side;
  float* pinned = nullptr;
  cudaEvent_t event = nullptr;
  std::vector<void*> blocks;
  int line = 0;
};

constexpr auto any_way = cudaMemcpyDefault;

}  // namespace

TEST_CASE("the library reports host-sync") {
  Rig rig;
  const auto error = rig.fires(
      "host-sync", [&](sg::Frame& f) { HAZARD(cudaStreamSynchronize(f.stream())); },
      GENERATE(0, 3));
  CHECK(error.progress() == sg::Progress::none);
  sg::Output<float> output{rig.gpu};
  rig.stays_quiet([&](sg::Frame& f) { sg::copy(f, output.tensor(), rig.total); });
}

TEST_CASE("the library reports allocation but not first-use work") {
  Rig rig;
  rig.fires("allocation", [&](sg::Frame&) { HAZARD(cudaMalloc(&rig.blocks.emplace_back(), 64)); });
  rig.count = 0;
  rig.stays_quiet([&](sg::Frame& f) {
    if (rig.count == 1) cudaMalloc(&rig.blocks.emplace_back(), 64);
    void* scratch = nullptr;
    cudaMallocAsync(&scratch, 64, f.stream());
    cudaMemsetAsync(scratch, 0, 64, f.stream());
    raw_add(static_cast<float*>(scratch), 1, f.stream());
    cudaFreeAsync(scratch, f.stream());
  });
}

TEST_CASE("the library reports legacy-stream") {
  Rig rig;
  rig.fires("legacy-stream", [&](sg::Frame&) { HAZARD(cudaMemsetAsync(rig.other.data(), 0, 4)); });
  rig.stays_quiet([&](sg::Frame& f) { cudaMemsetAsync(rig.other.data(), 0, 4, f.stream()); });
}

TEST_CASE("the library reports unjoined-stream") {
  Rig rig;
  const auto fork = [&](sg::Frame& f) {
    rig.side.fork_from(f.stream());
    HAZARD(cudaMemsetAsync(rig.other.data(), 0, 4, rig.side.get()));
  };
  rig.fires("unjoined-stream", fork);
  rig.stays_quiet([&](sg::Frame& f) {
    fork(f);
    rig.side.join_to(f.stream());
  });
}

TEST_CASE("the library reports outside-dependency") {
  Rig rig;
  rig.fires("outside-dependency",
            [&](sg::Frame& f) { HAZARD(cudaStreamWaitEvent(f.stream(), rig.event)); });
  rig.stays_quiet([&](sg::Frame& f) {
    cudaEventRecord(rig.event, f.stream());
    cudaStreamWaitEvent(f.stream(), rig.event);
  });
}

TEST_CASE("the library reports other-thread") {
  Rig rig;
  rig.fires("other-thread",
            [&](sg::Frame&) { std::thread{[&] { HAZARD(cudaDeviceSynchronize()); }}.join(); });
  rig.stays_quiet(
      [&](sg::Frame&) { std::thread{[&] { cudaStreamSynchronize(rig.side.get()); }}.join(); });
}

TEST_CASE("the library reports pageable-copy") {
  Rig rig;
  const float value = 1;
  rig.fires(
      "pageable-copy",
      [&](sg::Frame& f) {
        HAZARD(cudaMemcpyAsync(rig.other.data(), &value, 4, any_way, f.stream()));
      },
      GENERATE(0, 3));
  rig.stays_quiet([&](sg::Frame& f) { sg::assign(f, rig.other, {value, 2}); });
}

TEST_CASE("the library reports host-buffer") {
  Rig rig;
  const auto upload = [&](sg::Frame& f) {
    HAZARD(cudaMemcpyAsync(rig.other.data(), rig.pinned, 4, any_way, f.stream()));
  };
  rig.fires("host-buffer", [&](sg::Frame& f) {
    *rig.pinned = static_cast<float>(rig.count);
    upload(f);
  });
  rig.stays_quiet(upload);
}

TEST_CASE("the library reports frozen-value") {
  Rig rig;
  rig.fires("frozen-value", [&](sg::Frame& f) {
    HAZARD(f.launch(kernel::add, 1, 1, rig.other, 0.1F * rig.count));
  });
  sg::Value<float> rate{rig.gpu};
  rate.set(1);
  rig.stays_quiet([&](sg::Frame& f) { f.launch(kernel::add_scaled, 1, 1, rig.other, rate, rate); });
}

TEST_CASE("the library reports changing-address but not temporaries that move") {
  Rig rig;
  rig.fires("changing-address", [&](sg::Frame& f) {
    HAZARD(f.launch(kernel::add_scaled, 1, 1, rig.total, rig.other[rig.count % 2], nullptr));
  });
  rig.stays_quiet([&](sg::Frame& f) {
    for (int i = 1; i < 4; ++i) raw_add(f.empty<float>({1000 * i}).data(), 1, f.stream());
  });
}

TEST_CASE("the library reports changing-work") {
  Rig rig;
  rig.fires("changing-work", [&](sg::Frame& f) {
    if (rig.count % 2 == 0) HAZARD(cudaMemsetAsync(rig.other.data(), 0, 4, f.stream()));
  });
  rig.stays_quiet([&](sg::Frame& f) { cudaMemsetAsync(rig.other.data(), 0, 4, f.stream()); });
}

TEST_CASE("the library reports escaped-work and says whether it ran") {
  Rig rig;
  const int warm_up = GENERATE(0, 3);
  const auto error = rig.fires(
      "escaped-work",
      [&](sg::Frame&) { HAZARD(cudaMemsetAsync(rig.other.data(), 0, 4, rig.side.get())); },
      warm_up);
  CHECK(error.progress() == (warm_up == 0 ? sg::Progress::partial : sg::Progress::none));
  rig.stays_quiet([&](sg::Frame& f) {
    const sg::Fork fork = f.fork();
    cudaMemsetAsync(rig.other.data(), 0, 4, fork.stream());
  });

  sg::Step empty{rig.gpu, [](sg::Frame&) {}};
  CHECK_THROWS_WITH(run(empty, 4), mentions("error[escaped-work]"));
}

TEST_CASE("the library reports freed-memory") {
  Rig rig;
  float* gone = nullptr;
  SECTION("of the pool") { gone = rig.gpu.zeros<float>({1000}).data() + 500; }
  SECTION("of cudaMalloc") {
    cudaMalloc(reinterpret_cast<void**>(&gone), 64 * mebibyte);
    cudaFree(gone);
    gone += 8 * mebibyte;  // The middle, since its ends may border on memory that is in use.
  }
  const auto body = [&](sg::Frame& f) { HAZARD(f.launch(kernel::add, 1, 1, gone, 1)); };
  rig.fires("freed-memory", body, 0);
  gone = rig.other.data();
  rig.stays_quiet(body);
}

TEST_CASE("one error lists all of a step's hazards") {
  Rig rig;
  const auto error = rig.fires("host-sync", [&](sg::Frame& f) {
    float seen = 0;
    f.launch(kernel::add, 1, 1, rig.other, rig.count);
    cudaMemsetAsync(rig.other.data(), 0, 4, rig.side.get());
    cudaMemcpyAsync(&seen, rig.total.data(), 4, any_way, f.stream());
    HAZARD(cudaStreamSynchronize(f.stream()));
  });
  std::set<std::string> rules;
  for (const sg::Hazard& hazard : error.hazards()) rules.insert(hazard.rule);
  CHECK(rules ==
        std::set<std::string>{"escaped-work", "frozen-value", "host-sync", "pageable-copy"});
}

TEST_CASE("the policy decides what a hazard does") {
  Rig rig;
  constexpr float as_eager = 40 * 41 / 2.F;
  float wanted = as_eager;
  SECTION("warn") {
    rig.options.validation.on_hazard = sg::OnHazard::warn;
    wanted = 1 + 2 + 3 + 4 * 37;
  }
  SECTION("fall back") { rig.options.validation.on_hazard = sg::OnHazard::fall_back_to_eager; }
  SECTION("the option for failed captures") { rig.options.fall_back_to_eager = true; }
  SECTION("a callback") {
    rig.options.validation.decide = [](const sg::HazardError& error) {
      CHECK(error.hazards().at(0).rule == "frozen-value");
      return sg::OnHazard::fall_back_to_eager;
    };
  }
  sg::Step step =
      rig.make([&](sg::Frame& f) { f.launch(kernel::add, 1, 1, rig.other, rig.count); });
  run(step, 40);
  CHECK(scalar(rig.gpu, rig.other) == wanted);
  REQUIRE(rig.warnings.size() == 1);
  CHECK_THAT(rig.warnings[0], mentions("error[frozen-value]"));
}

TEST_CASE("an Allow covers one rule in one scope") {
  Rig rig;
  const auto allowed = [&](sg::Frame& f) {
    const sg::Allow allow{"frozen-value"};
    f.launch(kernel::add, 1, 1, rig.other, rig.count);
  };
  rig.stays_quiet(allowed);
  const auto error = rig.fires("frozen-value", [&](sg::Frame& f) {
    allowed(f);
    HAZARD(f.launch(kernel::add, 1, 1, rig.total, rig.count));
  });
  CHECK(error.hazards().size() == 1);
  CHECK_THROWS_WITH(sg::Allow{"frozen"}, mentions("no rule 'frozen'"));
}

TEST_CASE("an audit points at the line that drifted") {
  Rig rig;
  float rate = 1;
  sg::Step step =
      rig.make([&](sg::Frame& f) { HAZARD(f.launch(kernel::add, 1, 1, rig.other, rate)); });
  run(step, 5);
  rate = 2;
  CHECK(thrown<sg::DriftError>([&] { step.audit(); }).hazards().at(0).line == rig.line);
}

TEST_CASE("forbid_sync finds a wait in the loop and lets the ports be") {
  Rig rig;
  sg::Input<float> input{rig.gpu, {10'000}};
  sg::Output<float> output{rig.gpu};
  sg::Step step = rig.make([&](sg::Frame& f) { sg::copy(f, output.tensor(), input.tensor()[0]); });
  const auto iterate = [&] {
    input.set_padded(std::vector{1.F});
    step.run();
    output.latest();
  };
  sg::forbid_sync([&] {
    for (int i = 0; i < 30; ++i) iterate();
  });

  const int loops = GENERATE(1, 5);
  const auto error = thrown<sg::HazardError>([&] {
    sg::forbid_sync([&] {
      for (int i = 0; i < loops; ++i) {
        iterate();
        HAZARD(rig.gpu.download(rig.total));
      }
    });
  });
  CHECK(error.hazards().at(0).line == rig.line);
  CHECK(step.state().iteration == 31);
}

TEST_CASE("work on the outer stream inside a branch is escaped-work") {
  Rig rig;
  rig.fires("escaped-work", [&](sg::Frame& f) {
    cudaStream_t outer = f.stream();
    f.run_if(every(f, 2), [&] { HAZARD(raw_add(rig.other.data(), 1, outer)); });
  });
  rig.stays_quiet([&](sg::Frame& f) {
    f.run_if(every(f, 2), [&] { raw_add(rig.other.data(), 1, f.stream()); });
  });
}

TEST_CASE("a host counter in a loop on the device is frozen-value") {
  Rig rig;
  const auto loop = [&](sg::Frame& f, float stride) {
    const auto left = f.full<int>({1}, 3);
    float pass = 1;
    f.run_while(left, [&] {
      HAZARD(raw_add(rig.other.data(), pass += stride, f.stream()));
      f.launch(kernel::count_down, 1, 1, left);
    });
  };
  rig.fires("frozen-value", [&](sg::Frame& f) { loop(f, 1); });
  rig.stays_quiet([&](sg::Frame& f) { loop(f, 0); });
}

TEST_CASE("an event that the host times must be recorded through the Frame") {
  Rig rig;
  rig.fires("outside-dependency",
            [&](sg::Frame& f) { HAZARD(cudaEventRecord(rig.event, f.stream())); });
  sg::Step step = rig.make([&](sg::Frame& f) {
    f.launch(kernel::sleep, 1, 1, 20'000);
    f.record(rig.event);
  });
  for (int i = 0; i < 6; ++i) {
    step.run();
    CHECK(cudaEventSynchronize(rig.event) == cudaSuccess);
  }
  step.run();
  CHECK(cudaEventQuery(rig.event) == cudaErrorNotReady);
}

TEST_CASE("an event that changes between steps is frozen-value") {
  Rig rig;
  std::array<cudaEvent_t, 2> events{rig.event};
  cudaEventCreate(&events[1]);
  int chosen = 0;
  sg::Step step = rig.make([&](sg::Frame& f) { f.record(events.at(chosen)); });
  const bool has_graph = GENERATE(false, true);
  run(step, has_graph ? 5 : 3);
  chosen = 1;
  CHECK_THROWS_WITH(has_graph ? step.audit() : step.run(), mentions("frozen-value"));
  step.reset();
  cudaEventDestroy(events[1]);
}

TEST_CASE("an integer in a large struct is found without debug info") {
  Rig rig;
  const std::int64_t stride = GENERATE(1, 5'000'000, 5'000'008);
  std::int64_t steps = 0;
  const auto body = [&](sg::Frame& f) {
    kernel::Roomy roomy{};
    roomy.to = rig.other.data();
    roomy.offset = stride * (steps != 0 ? steps : rig.count);
    HAZARD(f.launch(kernel::add_offset, 1, 1, roomy));
  };
  rig.fires("frozen-value", body);
  steps = 1;
  sg::Step step = rig.make(body);
  run(step, 5);
  steps = 2;
  CHECK_THROWS_AS(step.audit(), sg::DriftError);
}
