// What the stages of docs/tutorial-cpp.md share: a linear model's kernels, its data, and a clock.
#pragma once

#include <chrono>
#include <cstdio>
#include <random>
#include <vector>

constexpr int steps = 5000;
constexpr int untimed = 100;
constexpr int rows = 32;
constexpr int features = 16;
constexpr int row_size = features + 1;  // The target comes last.
constexpr int batch_size = rows * row_size;

static __global__ void predict(float* errors, const float* weights, const float* batch) {
  const float* row = batch + threadIdx.x * row_size;
  float error = -row[features];
  for (int i = 0; i < features; ++i) error += weights[i] * row[i];
  errors[threadIdx.x] = error;
}

static __global__ void mean_square(float* loss, const float* errors) {
  float sum = 0;
  for (int row = 0; row < rows; ++row) sum += errors[row] * errors[row];
  *loss = sum / rows;
}

static __global__ void gradient(float* grads, const float* errors, const float* batch) {
  float sum = 0;
  for (int row = 0; row < rows; ++row) sum += errors[row] * batch[row * row_size + threadIdx.x];
  grads[threadIdx.x] = 2 * sum / rows;
}

/// A batch for each step. Every true weight is 3, and the targets have a little noise.
inline std::vector<std::vector<float>> make_batches() {
  std::mt19937 generator{1};  // NOLINT(bugprone-random-generator-seed): runs must repeat.
  std::uniform_real_distribution<float> uniform{-1, 1};
  std::vector<std::vector<float>> batches(steps);
  for (std::vector<float>& batch : batches) {
    for (int row = 0; row < rows; ++row) {
      float target = 0.1F * uniform(generator);
      for (int i = 0; i < features; ++i) target += 3 * batch.emplace_back(uniform(generator));
      batch.push_back(target);
    }
  }
  return batches;
}

inline float rate_at(int step) { return 10 / static_cast<float>(100 + step); }

using Clock = std::chrono::steady_clock;

inline void print_result(float loss, Clock::time_point began) {
  const std::chrono::duration<double, std::micro> time = Clock::now() - began;
  std::printf("last loss %.8f, %.1f us a step\n", loss, time.count() / (steps - untimed));
}
