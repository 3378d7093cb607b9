#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "layers/attention/paths.hpp"
#include "layers/attention/with_bias.hpp"
#include "layers/common.cuh"
#include "support/catch.hpp"

using namespace train;

namespace {

using Numbers = std::vector<double>;

/// Probabilities, outputs and gradients are each rounded to bf16, by up to 2^-9.
constexpr double tolerance = 0.008;
constexpr double float_tolerance = 1e-5;
constexpr int longest_context = 1280;
constexpr int tile_rows = 64;

/// A block takes one head's queries in turn. Every result starts as zero.
__global__ void reference_kernel(double* out, double* log_sums, double* qkv_grad, const float* qkv,
                                 const float* out_grad, int context, int size, Dropout dropout) {
  __shared__ double scores[longest_context];
  __shared__ double weights[longest_context];
  __shared__ double grads[longest_context];
  const int width = gridDim.x * size;
  const int head = blockIdx.y * gridDim.x + blockIdx.x;
  const DropoutMask mask{dropout, static_cast<std::uint64_t>(head)};
  const double scale = 1 / sqrt(static_cast<double>(size));
  const auto at = [&](int position, int parts = 1, int part = 0) {
    return ((blockIdx.y * context + position) * parts + part) * width + blockIdx.x * size;
  };
  const auto dot = [&](const float* left, const float* right) {
    double sum = 0;
    for (int i = 0; i < size; ++i) sum += double{left[i]} * right[i];
    return sum;
  };
  for (int query = 0; query < context; ++query) {
    for (int key = threadIdx.x; key <= query; key += blockDim.x) {
      const double factor = mask.is_on() ? mask.factor(query * context + key) : 1;
      scores[key] = exp(scale * dot(qkv + at(query, 3, 0), qkv + at(key, 3, 1)));
      weights[key] = scores[key] * factor;
      grads[key] = weights[key] * dot(out_grad + at(query), qkv + at(key, 3, 2));
    }
    __syncthreads();
    double sum = 0;
    double delta = 0;
    for (int key = 0; key <= query; ++key) {
      sum += scores[key];
      delta += grads[key];
    }
    if (threadIdx.x == 0) log_sums[head * context + query] = log2(sum);
    const int i = threadIdx.x % size;
    double mixed = 0;
    double query_grad = 0;
    for (int key = threadIdx.x / size; key <= query; key += blockDim.x / size) {
      const double score_grad = scale * (grads[key] - scores[key] * delta / sum) / sum;
      mixed += weights[key] / sum * qkv[at(key, 3, 2) + i];
      query_grad += score_grad * qkv[at(key, 3, 1) + i];
      qkv_grad[at(key, 3, 1) + i] += score_grad * qkv[at(query, 3, 0) + i];
      qkv_grad[at(key, 3, 2) + i] += weights[key] / sum * out_grad[at(query) + i];
    }
    atomicAdd(out + at(query) + i, mixed);
    atomicAdd(qkv_grad + at(query, 3, 0) + i, query_grad);
    __syncthreads();
  }
}

/// Zeros on the device. No tensor holds doubles, so they lie in one of integers.
struct Doubles {
  Doubles(sg::Context& gpu, const sg::AnyTensor& like)
      : bits{gpu.zeros<std::int64_t>(like.shape())} {}

  double* data() const { return reinterpret_cast<double*>(bits.data()); }
  Numbers download(sg::Context& gpu) const {
    Numbers numbers(bits.size());
    std::ranges::transform(gpu.download(bits), numbers.begin(),
                           [](std::int64_t word) { return std::bit_cast<double>(word); });
    return numbers;
  }

  sg::Tensor<std::int64_t> bits;
};

template <class T>
Floats widened(sg::Context& gpu, const sg::Tensor<T>& from) {
  auto to = gpu.empty<float>(from.shape());
  sg::cast(gpu, to, from);
  return to;
}

struct Results {
  bool operator==(const Results&) const = default;  // A NaN equals nothing.

  Numbers out;
  Numbers log_sums;
  Numbers qkv_grad;
  Numbers bias_partials;
};

/// The largest relative error of any block of 64 rows, so that one bad tile cannot hide among many.
double worst_error(const Numbers& actual, const Numbers& wanted, int width, int block_width) {
  const int across = width / block_width;
  Numbers errors(wanted.size() / tile_rows / block_width);
  Numbers sizes(errors.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const std::size_t block = i / width / tile_rows * across + i % width / block_width;
    errors[block] += std::pow(actual[i] - wanted[i], 2);
    sizes[block] += std::pow(wanted[i], 2);
  }
  double worst = 0;
  for (std::size_t block = 0; block < errors.size(); ++block) {
    if (std::isnan(errors[block])) return INFINITY;
    worst = std::max(worst, std::sqrt(errors[block] / sizes[block]));
  }
  return worst;
}

/// Random inputs, their float64 results, and room for those of the kernels.
struct Problem {
  Problem(const Config& sizes, int groups) : config{sizes} {
    tensors.bias_partials =
        gpu.empty<float>({3 * config.width / partial_columns, groups, partial_columns});
    const sg::Random random = sg::Random::from_seed(config.tokens());
    sg::normal(gpu, tensors.qkv, random.split(0), 0, 1.25F);
    sg::normal(gpu, tensors.out_grad, random.split(1));
    const Doubles out{gpu, tensors.saved.out};
    const Doubles log_sums{gpu, tensors.saved.log_sums};
    const Doubles qkv_grad{gpu, tensors.qkv};
    gpu.launch(reference_kernel, dim3(config.heads, config.batch), 512, out.data(), log_sums.data(),
               qkv_grad.data(), widened(gpu, tensors.qkv), widened(gpu, tensors.out_grad),
               config.context, config.width / config.heads, dropout);
    wanted = {out.download(gpu), log_sums.download(gpu), qkv_grad.download(gpu), {}};
  }

  template <class Work>
  Results results_of(const Work& work) {
    const auto poison = [&](const Halves& tensor) { sg::fill(gpu, tensor.view_as<int>(), -1); };
    poison(tensors.saved.out);
    poison(tensors.qkv_grad);
    sg::fill(gpu, tensors.saved.log_sums, NAN);
    sg::fill(gpu, tensors.bias_partials, NAN);
    work();
    const auto numbers = [&](const auto& tensor) {
      const std::vector<float> floats = gpu.download(widened(gpu, tensor));
      return Numbers(floats.begin(), floats.end());
    };
    return {numbers(tensors.saved.out), numbers(tensors.saved.log_sums), numbers(tensors.qkv_grad),
            numbers(tensors.bias_partials)};
  }

  /// Runs `work` several times, and returns what it gave each time.
  template <class Work>
  Results check(const Work& work) {
    Results actual = results_of(work);
    const int size = config.width / config.heads;
    CHECK(worst_error(actual.out, wanted.out, config.width, size) < tolerance);
    CHECK(worst_error(actual.log_sums, wanted.log_sums, 1, 1) < float_tolerance);
    CHECK(worst_error(actual.qkv_grad, wanted.qkv_grad, 3 * config.width, size) < tolerance);
    CHECK(bias_error(actual) < float_tolerance);
    for (int again = 0; again < 2; ++again) CHECK((results_of(work) == actual));
    return actual;
  }

  /// Against the sums of the gradient as it was rounded.
  double bias_error(const Results& actual) const {
    const std::size_t chunk_size = tensors.bias_partials.shape().row().size();
    Numbers sums(3 * config.width);
    Numbers wanted_sums(sums.size());
    for (std::size_t i = 0; i < actual.bias_partials.size(); ++i) {
      sums[i / chunk_size * partial_columns + i % partial_columns] += actual.bias_partials[i];
    }
    for (std::size_t i = 0; i < actual.qkv_grad.size(); ++i) {
      wanted_sums[i % sums.size()] += actual.qkv_grad[i];
    }
    // The keys' sums are truly zero, and a kernel may say so in place of adding up its roundings.
    const auto keys_of = [&](Numbers& all) {
      return std::span{all}.subspan(config.width, config.width);
    };
    if (std::ranges::count(keys_of(sums), 0.) == config.width)
      std::ranges::fill(keys_of(wanted_sums), 0.);
    const int width = 3 * config.width / tile_rows;
    return worst_error(sums, wanted_sums, width, width);
  }

  sg::Context gpu;
  Config config;
  Dropout dropout{config.dropout, sg::Random::from_seed(7)};
  attention::Backward tensors{gpu.empty<Bf16>({config.tokens(), 3 * config.width}),
                              {},
                              gpu.empty<Bf16>({config.tokens(), config.width}),
                              gpu.empty<Bf16>({config.tokens(), 3 * config.width}),
                              {gpu.empty<Bf16>({config.tokens(), config.width}),
                               gpu.empty<float>({config.tokens() * config.heads})}};
  Results wanted;
};

Config sizes(int batch, int heads, int context, int head_size, float dropout) {
  return {1, heads, heads * head_size, context, batch, 0, dropout};
}

}  // namespace

TEST_CASE("every attention kernel matches the float64 reference, and repeats its bits") {
  using namespace attention;
  const float rate = GENERATE(0.F, .2F);
  // Among them are shapes with fewer pieces of work than a GPU has multiprocessors, and with more.
  const Config config = GENERATE_COPY(sizes(12, 4, 64, 32, rate), sizes(2, 4, 192, 32, rate),
                                      sizes(3, 2, 64, 64, rate), sizes(1, 2, 256, 64, rate),
                                      sizes(47, 6, 256, 64, rate), sizes(3, 12, 512, 64, rate),
                                      sizes(1, 2, 768, 64, rate), sizes(11, 6, 1024, 64, rate),
                                      sizes(1, 2, longest_context, 64, rate));
  CAPTURE(config.batch, config.heads, config.context, config.width, rate);
  Problem problem{config, config.tokens() / one_tile::tokens_per_group + 3};
  sg::Context& gpu = problem.gpu;
  const Backward& tensors = problem.tensors;
  const auto check = [&](const char* path, const auto& forward, const auto& backward) {
    CAPTURE(path);
    problem.check([&] {
      forward(gpu, config, tensors.saved, tensors.qkv, problem.dropout);
      backward(gpu, config, tensors, problem.dropout);
    });
  };

  check("portable", portable::forward, [&](auto&... arguments) {
    portable::backward(arguments...);
    bias_backward(gpu, tensors.qkv_grad, tensors.bias_partials);
  });
  if (one_tile::takes(config)) check("one tile", one_tile::forward, one_tile::backward);
  if (hopper::takes(gpu, config)) check("Hopper", hopper::forward, hopper::backward);
}

TEST_CASE("two attention layers side by side in a graph pass its audit, and equal eager") {
  const Config config = GENERATE(sizes(5, 4, 64, 32, .1F), sizes(2, 2, 192, 64, 0),
                                 sizes(5, 6, 256, 64, 0), sizes(9, 6, 768, 64, .1F));
  const int groups = GENERATE(7, 256);
  CAPTURE(config.context, groups);
  Problem problem{config, groups};
  const attention::Backward& tensors = problem.tensors;
  const auto body = [&](sg::Queue& q) {
    const auto qkv = q.empty<Bf16>(tensors.qkv.shape());  // Its address differs in the graph.
    sg::copy(q, qkv, tensors.qkv);
    const Attended saved = attend(q, config, qkv, problem.dropout);
    const Halves plain = attend_backward(q, config, tensors.out_grad, qkv, saved, problem.dropout);
    const Halves with_bias = attend_backward_with_bias(q, config, tensors.out_grad, qkv, saved,
                                                       problem.dropout, tensors.bias_partials);
    const int half = config.tokens() / 2;
    sg::copy(q, tensors.qkv_grad, plain);
    sg::copy(q, tensors.qkv_grad.slice(0, half), with_bias.slice(0, half));
    sg::copy(q, tensors.saved.out, saved.out);
    sg::copy(q, tensors.saved.log_sums, saved.log_sums);
  };
  const Results eager = problem.check([&] { body(problem.gpu); });

  sg::StepOptions options;
  options.reordering = {.enabled = true, .extra_bytes = std::size_t{1} << 30U};
  options.on_warning = [](const std::string& warning) { FAIL_CHECK(warning); };
  sg::Step step{problem.gpu, body, options};
  for (int i = 0; i < 8; ++i) CHECK((problem.results_of([&] { step.run(); }) == eager));
  step.audit();
  step.verify();
  CHECK(step.stats().replays > 0);
  CHECK(step.stats().longest_chain < step.stats().nodes);
}
