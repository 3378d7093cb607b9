// The recipes of docs/porting.md. Each moves one piece of a trainer's host logic into a graph, and
// checks the result against what the host would have computed.
#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <set>
#include <stdexcept>
#include <stepgraph/stepgraph.hpp>
#include <string>
#include <vector>

#include "../sample_main.hpp"

namespace sg = stepgraph;

constexpr int steps = 40;
constexpr int width = 16;

void conclude(const char* recipe, const sg::Step& step, bool is_right) {
  if (!is_right) throw std::runtime_error{std::string{recipe} + ": the result is wrong"};
  std::printf("%s: right after %ld replays\n", recipe, step.stats().replays);
}

__host__ __device__ int coin(unsigned seed, unsigned index) {
  return static_cast<int>((seed + index) * 2654435761U >> 31U);
}

__global__ void toss(int* heads, const unsigned* seed) {
  heads[threadIdx.x] += coin(*seed, threadIdx.x);
}

void seeds(sg::Context& gpu) {
  auto heads = gpu.zeros<int>({width}, "heads");
  std::mt19937 generator{1};  // NOLINT(bugprone-random-generator-seed): runs must repeat.
  std::mt19937 same_generator = generator;

  sg::Value<unsigned> seed{gpu};
  sg::Step step{gpu, [&](sg::Frame& f) { f.launch(toss, 1, width, heads, seed); }};
  for (int i = 0; i < steps; ++i) {
    seed.set(generator());
    step.run();
  }

  std::vector<int> expected(width);
  for (int i = 0; i < steps; ++i) {
    const auto drawn = static_cast<unsigned>(same_generator());
    for (int index = 0; index < width; ++index) expected[index] += coin(drawn, index);
  }
  conclude("seeds", step, gpu.download(heads) == expected);
}

constexpr int vocabulary = 50;
constexpr int batch_tokens = 24;

std::vector<int> distinct_tokens(int step) {
  std::set<int> tokens;
  for (int i = 0; i < batch_tokens; ++i) tokens.insert((1 + i * step) % vocabulary);
  return {tokens.begin(), tokens.end()};
}

__global__ void update_rows(int* table, const int* rows, const unsigned* count) {
  if (blockIdx.x >= *count) return;
  table[rows[blockIdx.x] * width + threadIdx.x] += 1;
}

void grids(sg::Context& gpu) {
  auto table = gpu.zeros<int>({vocabulary, width}, "table");

  sg::Input<int> rows{gpu, {batch_tokens}};  // Room for a batch whose tokens all differ.
  sg::Value<unsigned> count{gpu};
  const auto body = [&](sg::Frame& f) {
    f.launch(update_rows, batch_tokens, width, table, rows, count);
  };
  sg::Step step{gpu, body};
  for (int i = 0; i < steps; ++i) {
    const std::vector<int> tokens = distinct_tokens(i);
    rows.set_padded(tokens);
    count.set(tokens.size());
    step.run();
  }

  std::vector<int> expected(vocabulary * width);
  for (int i = 0; i < steps; ++i) {
    for (const int token : distinct_tokens(i)) {
      for (int column = 0; column < width; ++column) ++expected[token * width + column];
    }
  }
  conclude("grids", step, gpu.download(table) == expected);
}

/// Equal elements, with the Euclidean norm that is asked for.
std::vector<float> gradient_of_norm(float norm) {
  std::vector<float> elements(width, norm / std::sqrt(float{width}));
  return elements;
}

__global__ void clipped_update(float* weights, const float* grads, const float* norm, float limit) {
  const float scale = *norm > limit ? limit / *norm : 1;
  weights[threadIdx.x] -= scale * grads[threadIdx.x];
}

void clipping(sg::Context& gpu) {
  auto weights = gpu.zeros<float>({width}, "weights");
  sg::Input<float> grads{gpu, {width}};

  sg::Output<float> logged_norm{gpu};
  const auto body = [&](sg::Frame& f) {
    const auto norm = sg::norm(f, grads.tensor());
    f.launch(clipped_update, 1, width, weights, grads, norm, 1.F);
    sg::copy(f, logged_norm.tensor(), norm);
  };
  sg::Step step{gpu, body};

  const auto norm_at = [](std::int64_t i) { return i % 2 == 0 ? 0.5F : 8.F; };
  float expected = 0;
  for (int i = 0; i < steps; ++i) {
    grads.set(gradient_of_norm(norm_at(i)));
    step.run();
    expected -= gradient_of_norm(std::fmin(norm_at(i), 1.F))[0];
  }
  const auto logged = logged_norm.flush();
  bool is_right = logged.size() == steps && gpu.download(weights) == std::vector(width, expected);
  for (const auto& [iteration, norm] : logged) is_right = is_right && norm == norm_at(iteration);
  conclude("clipping", step, is_right);
}

__global__ void judge(int* is_sound, float* usual_norm, const float* norm) {
  *is_sound = *norm <= 4 * *usual_norm ? 1 : 0;  // A NaN fails the comparison too.
  if (*is_sound != 0) *usual_norm += 0.1F * (*norm - *usual_norm);
}

__global__ void update(float* weights, const float* grads) {
  weights[threadIdx.x] -= grads[threadIdx.x];
}

__global__ void increment(int* count) { ++*count; }

void skipping(sg::Context& gpu) {
  auto weights = gpu.zeros<float>({width}, "weights");
  sg::Input<float> grads{gpu, {width}};

  auto usual_norm = gpu.full<float>({1}, 2, "usual norm");
  auto updates = gpu.zeros<int>({1}, "updates");
  const auto body = [&](sg::Frame& f) {
    const auto norm = sg::norm(f, grads.tensor());
    const auto is_sound = f.empty<int>({1});
    f.launch(judge, 1, 1, is_sound, usual_norm, norm);
    f.run_if(is_sound, [&] {
      f.launch(increment, 1, 1, updates);
      f.launch(update, 1, width, weights, grads);
    });
  };
  sg::Step step{gpu, body};

  std::vector<float> norms(steps, 1);
  norms[10] = NAN;
  norms[30] = 6;  // An outlier only once the usual norm has fallen from its first guess.
  for (const float norm : norms) {
    grads.set(gradient_of_norm(norm));
    step.run();
  }
  const float expected = -(steps - 2) * gradient_of_norm(1)[0];
  const bool is_counted = gpu.download(updates)[0] == steps - 2;
  conclude("skipping", step, is_counted && gpu.download(weights) == std::vector(width, expected));
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error{cudaGetErrorString(status)};
}

using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

float milliseconds_between(const Event& first, const Event& last) {
  float milliseconds = 0;
  check(cudaEventSynchronize(last.get()));
  check(cudaEventElapsedTime(&milliseconds, first.get(), last.get()));
  return milliseconds;
}

/// Stands for real work. It takes over 0.1 ms on any clock below 4 GHz.
__global__ void work() {
  for (const long long began = clock64(); clock64() - began < 400'000;) {
  }
}

void timing(sg::Context& gpu) {
  const Event start = make_event();
  const Event stop = make_event();
  const Event before_part = make_event();
  const Event after_part = make_event();

  const auto body = [&](sg::Frame& f) {
    f.launch(work, 1, 1);
    f.record(before_part.get());
    f.launch(work, 1, 1);
    f.record(after_part.get());
  };
  sg::Step step{gpu, body};
  for (int i = 0; i < 10; ++i) step.run();  // Leaves the warm-up and the capture out.

  check(cudaEventRecord(start.get(), gpu.stream()));
  for (int i = 0; i < steps; ++i) step.run();
  check(cudaEventRecord(stop.get(), gpu.stream()));
  const float step_ms = milliseconds_between(start, stop) / steps;
  const float part_ms = milliseconds_between(before_part, after_part);  // Of the last step.

  // A part that ends after `start` was recorded by a replay, and is not left from the warm-up.
  const bool is_recent = milliseconds_between(start, before_part) > 0;
  std::printf("a step takes %.3f ms, and its second half %.3f ms\n", step_ms, part_ms);
  conclude("timing", step, step_ms > 0.2F && part_ms > 0.09F && is_recent);
}

void run_recipes() {
  sg::Context gpu;
  for (const auto recipe : {seeds, grids, clipping, skipping, timing}) recipe(gpu);
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Checks the recipes of docs/porting.md.", run_recipes);
}
