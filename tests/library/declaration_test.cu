// What ported code can declare, and what a profile says about it. It is CUDA code, so that the
// lines are those that nvcc gives.
#include <algorithm>

#include "library/kernels.hpp"
#include "support/catch.hpp"

namespace {

using Cause = sg::Profile::Hold::Cause;

struct Scalars {
  float rate;
  unsigned seed;
};

__global__ void descend(float* weight, const Scalars* scalars) { *weight -= scalars->rate; }
__global__ void count_blocks(int* blocks) { atomicAdd(blocks, 1); }

sg::Step reordered_step(sg::Context& gpu, const sg::Step::Body& body, std::size_t extra_bytes = 0) {
  sg::StepOptions options = strictly();
  options.reordering.enabled = true;
  options.reordering.extra_bytes = extra_bytes;
  sg::Step step{gpu, body, options};
  run(step, 4);
  return step;
}

/// Over five iterations, and without the two nodes that begin and end each.
std::size_t verified_chain(sg::Context& gpu, const sg::Step::Body& body) {
  sg::Step step = reordered_step(gpu, body);
  step.verify();
  return step.stats().longest_chain - 2;
}

sg::Profile::Hold hold_of(const sg::Profile& profile, Cause cause) {
  const auto found = std::ranges::find(profile.holds, cause, &sg::Profile::Hold::cause);
  REQUIRE(found != profile.holds.end());
  return *found;
}

std::string at_line(int line) { return __FILE__ ":" + std::to_string(line); }

}  // namespace

TEST_CASE("a Value of a struct is a read, listed or not") {
  sg::Context gpu;
  const auto weights = gpu.zeros<float>({8, 1});
  sg::Value<Scalars> scalars{gpu};
  scalars.set({1, 0});
  const bool is_listed = GENERATE(false, true);
  const auto body = [&](sg::Frame& f) {
    for (int i = 0; i < 8; ++i) {
      const auto work = [&](cudaStream_t stream) {
        descend<<<1, 1, 0, stream>>>(weights[i].data(), scalars.data());
      };
      is_listed ? f.call({scalars}, {weights[i]}, work) : f.call({}, {weights[i]}, work);
    }
  };
  CHECK(verified_chain(gpu, body) == 1);
  CHECK(gpu.download(weights) == std::vector<float>(8, -5));
  sg::Step writer{gpu, [&](sg::Frame& f) { f.call({}, {scalars}, [](cudaStream_t) {}); }};
  CHECK_THROWS_WITH(writer.run(), mentions("cannot write to"));
}

TEST_CASE("an Input and an Output can be listed") {
  sg::Context gpu;
  const auto rows = gpu.zeros<float>({4, 1});
  sg::Input<float> input{gpu, {1}};
  sg::Output<float> output{gpu};
  sg::StepOptions options = strictly();
  options.reordering.enabled = true;
  const auto body = [&](sg::Frame& f) {
    for (int i = 0; i < 4; ++i) {
      f.call({input}, {rows[i]},
             [&](cudaStream_t stream) { raw_add_from(rows[i].data(), input.data(), stream); });
    }
    f.call({rows[3]}, {output},
           [&](cudaStream_t stream) { raw_add_from(output.data(), rows[3].data(), stream); });
  };
  sg::Step step{gpu, body, options};
  for (int i = 0; i < 5; ++i) {
    input.set({1});
    step.run();
  }
  CHECK(step.stats().longest_chain == 4);
  CHECK(output.latest().value == 15);
}

TEST_CASE("byte ranges conflict with each other and with tensors where they overlap") {
  sg::Context gpu;
  const auto rows = gpu.zeros<float>({8, 1});
  float* const raw = rows.data();
  const std::size_t floats = GENERATE(1, 2);
  const auto body = [&](sg::Frame& f) {
    for (int i = 0; i < 7; ++i) {
      f.call({sg::ByteRange{nullptr, 1000}}, {sg::ByteRange{raw + i, floats * sizeof(float)}},
             [&](cudaStream_t stream) { raw_add(raw + i, 1, stream); });
    }
    f.launch(kernel::add_scaled, 1, 1, rows[7], rows[6], nullptr);
  };
  CHECK(verified_chain(gpu, body) == (floats == 1 ? 2 : 8));
  CHECK(gpu.download(rows).back() == 15);
  CHECK_THROWS_WITH(gpu.call({}, {sg::ByteRange{raw, ~std::size_t{0}}}, [](cudaStream_t) {}),
                    mentions("passes the end of memory"));
}

TEST_CASE("a call's lists can be built at run time") {
  sg::Context gpu;
  const auto rows = gpu.zeros<float>({5, 1});
  const auto body = [&](sg::Frame& f) {
    std::vector<sg::Operand> reads{{}};
    for (int i = 0; i < 4; ++i) {
      const std::vector writes{rows[i]};
      f.call({}, writes, [&](cudaStream_t stream) { raw_add(rows[i].data(), 1, stream); });
      reads.emplace_back(rows[i]);
    }
    const float* last = rows[3].data();
    const std::initializer_list<sg::AnyTensor> total{rows[4]};
    f.call(reads, total, [&](cudaStream_t stream) { raw_add_from(rows[4].data(), last, stream); });
  };
  CHECK(verified_chain(gpu, body) == 2);
  CHECK(gpu.download(rows).back() == 15);
}

TEST_CASE("a launch takes whatever makes a dim3 for its grid") {
  struct Blocks {
    operator dim3() const { return {2, 5}; }
  };
  sg::Context gpu;
  const auto blocks = gpu.zeros<int>({1});
  gpu.launch(count_blocks, {}, 1, blocks);
  gpu.launch(count_blocks, 2, 1, blocks);
  gpu.launch(count_blocks, {2, 2}, 1, blocks);
  gpu.launch(count_blocks, {2, 2, 2}, 1, sg::SharedBytes{0}, blocks);
  gpu.launch(count_blocks, dim3{4, 4}, 1, blocks);
  gpu.launch(count_blocks, uint3{4, 4, 2}, 1, blocks);
  gpu.launch(count_blocks, Blocks{}, 1, blocks);
  CHECK(scalar(gpu, blocks) == 73);
}

TEST_CASE("a profile names the lines and tensors that hold the chain") {
  sg::Context gpu;
  const auto first = gpu.zeros<float>({1}, "first");
  const auto second = gpu.zeros<float>({1}, "second");
  const auto add_to_first = [&](cudaStream_t stream) { raw_add(first.data(), 1, stream); };
  const int line = __LINE__;
  const auto body = [&](sg::Frame& f) {
    f.launch(kernel::add, 1, 1, first.data(), 1.F);
    f.launch(kernel::add, 1, 1, first, 1.F);
    f.launch(kernel::add_scaled, 1, 1, second, first, nullptr);
    f.call({}, {first}, add_to_first);
  };
  const sg::Profile profile = reordered_step(gpu, body).profile();
  INFO(profile.text());
  CHECK(profile.holds.size() == 3);
  CHECK(hold_of(profile, Cause::barrier).work.source == at_line(line + 2));
  CHECK_THAT(hold_of(profile, Cause::barrier).detail, mentions("raw pointer"));
  CHECK(hold_of(profile, Cause::data).before.source == at_line(line + 3));
  CHECK(hold_of(profile, Cause::data).work.source == at_line(line + 4));
  CHECK(hold_of(profile, Cause::data).detail == "'first'");
  CHECK(hold_of(profile, Cause::overwrite).work.source == at_line(line + 5));
}

TEST_CASE("a profile names raw work by its neighbours, and temporaries that share memory") {
  sg::Context gpu;
  const auto rows = gpu.zeros<float>({2, 1});
  const int line = __LINE__;
  const auto body = [&](sg::Frame& f) {
    f.launch(kernel::add_scaled, 1, 1, rows[0], f.full<float>({1}, 1, "early"), nullptr);
    f.launch(kernel::add_scaled, 1, 1, rows[1], f.full<float>({1}, 1, "late"), nullptr);
    raw_sleep(1, f.stream());
    f.launch(kernel::add, 1, 1, rows[0], 1.F);
  };
  const sg::Profile profile = reordered_step(gpu, body).profile();
  INFO(profile.text());
  const sg::Profile::Hold barrier = hold_of(profile, Cause::barrier);
  CHECK_THAT(barrier.work.kernel, mentions("stay_busy"));
  CHECK(barrier.before.source == at_line(line + 3));
  CHECK(barrier.after.source == at_line(line + 5));
  const sg::Profile::Hold reuse = hold_of(profile, Cause::reuse);
  CHECK(reuse.detail == "'late' in place of 'early'");
  CHECK_THAT(reuse.work.source, !mentions("elementwise"));
  CHECK(std::ranges::count(reordered_step(gpu, body, mebibyte).profile().holds, Cause::reuse,
                           &sg::Profile::Hold::cause) == 0);
}
