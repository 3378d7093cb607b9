#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "library/kernels.hpp"
#include "support/catch.hpp"

namespace {

template <class T>
std::vector<double> doubles(sg::Context& gpu, const sg::Tensor<T>& tensor) {
  std::vector<double> result;
  for (const T value : gpu.download(tensor)) result.push_back(static_cast<sg::Wide<T>>(value));
  return result;
}

template <class T>
T element(int value) {
  return static_cast<T>(static_cast<sg::Wide<T>>(value));
}

/// Only the replay's work remains, because `outputs` are wiped before it.
void replay(sg::Context& gpu, const sg::Step::Body& body, const std::function<void()>& wipe) {
  sg::Step step{gpu, body};
  run(step, 4);
  wipe();
  step.run();
}

}  // namespace

#define EVERY_TYPE float, sg::Bf16, sg::Fp16, std::int32_t, std::int64_t, std::uint8_t

TEMPLATE_TEST_CASE("fills and copies and casts replay", "", EVERY_TYPE) {
  using T = TestType;
  sg::Context gpu;
  const auto all = gpu.empty<T>({60});
  const auto floats = gpu.empty<float>({60});
  replay(
      gpu,
      [&](sg::Frame& f) {
        sg::fill(f, all.slice(1, 41), element<T>(7));
        sg::iota(f, all.slice(42, 46), 10, 3);
        sg::copy(f, all.slice(46, 48), f.constant<T>({element<T>(5), element<T>(6)}));
        sg::cast(f, all.slice(48, 50), f.full<float>({2}, 9));
        sg::copy(f, all.slice(50, 52), f.zeros<T>({2}));
        sg::fill(f, all.slice(55, 55), element<T>(8));
        sg::cast(f, floats, all);
      },
      [&] { sg::fill(gpu, all, element<T>(1)); });

  std::vector<double> wanted(60, 1);
  std::fill_n(&wanted[1], 40, 7);
  std::ranges::copy(std::vector{10, 13, 16, 19, 5, 6, 9, 9, 0, 0}, &wanted[42]);
  CHECK(doubles(gpu, all) == wanted);
  CHECK(doubles(gpu, floats) == wanted);
}

TEMPLATE_TEST_CASE("reductions and scans and sorts replay", "", EVERY_TYPE) {
  using T = TestType;
  using Wide = sg::Wide<T>;
  const int size = GENERATE(1, 777, 5'000'003);
  std::mt19937 random{static_cast<unsigned>(size)};
  std::vector<T> host(size);
  // Small whole numbers keep every partial sum exact in fp32.
  for (T& value : host) value = element<T>(static_cast<int>(random() % 4));
  host[size / 2] = element<T>(100);

  sg::Context gpu;
  const auto in = gpu.zeros<T>({size});
  const auto totals = gpu.empty<Wide>({2});
  const auto norm = gpu.empty<float>({});
  const auto finite = gpu.empty<int>({});
  const auto scans = gpu.empty<Wide>({2, size});
  const auto values = gpu.empty<T>({size});
  const auto indices = gpu.empty<int>({size});
  replay(
      gpu,
      [&](sg::Frame& f) {
        sg::copy(f, totals[0], sg::sum(f, in));
        sg::copy(f, totals[1], sg::max(f, in));
        sg::copy(f, norm, sg::norm(f, in));
        sg::copy(f, finite, sg::all_finite(f, in));
        sg::copy(f, scans[0], sg::scan(f, in));
        sg::copy(f, scans[1], sg::scan(f, in, sg::Scan::exclusive));
        const auto sorted = sg::sort(f, in);
        sg::copy(f, values, sorted.values);
        sg::copy(f, indices, sorted.indices);
      },
      [&] { gpu.upload(in, host); });

  std::vector<double> x = doubles(gpu, in);
  std::vector<double> running(2 * x.size());
  std::inclusive_scan(x.begin(), x.end(), running.begin());
  std::exclusive_scan(x.begin(), x.end(), running.begin() + size, 0.);
  std::vector<int> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return x[i]; });
  CHECK(doubles(gpu, totals) == std::vector{running[size - 1], 100.});
  CHECK(scalar(gpu, norm) ==
        Approx(std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.))));
  CHECK(scalar(gpu, finite) == 1);
  CHECK((doubles(gpu, scans) == running));
  CHECK((gpu.download(indices) == order));
  std::ranges::sort(x);
  CHECK((doubles(gpu, values) == x));
}

TEST_CASE("reductions do not hide NaN or infinity or emptiness") {
  sg::Context gpu;
  const auto values = gpu.full<float>({100'000}, -3);
  CHECK(scalar(gpu, sg::max(gpu, values)) == -3);
  sg::fill(gpu, values[GENERATE(0, 54'321, 99'999)], NAN);
  CHECK(std::isnan(scalar(gpu, sg::max(gpu, values))));
  CHECK(scalar(gpu, sg::all_finite(gpu, values)) == 0);
  CHECK(scalar(gpu, sg::all_finite(gpu, gpu.full<sg::Fp16>({3}, INFINITY))) == 0);

  const auto none = gpu.empty<float>({0});
  CHECK(scalar(gpu, sg::sum(gpu, none)) == 0);
  CHECK(sg::sort(gpu, none).values.size() == 0);
  CHECK_THROWS_WITH(sg::max(gpu, none), mentions("no elements"));
}

TEST_CASE("constants longer than one launch arrive whole") {
  sg::Context gpu;
  const auto values = gpu.constant<std::int64_t>({1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12,
                                                  13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
                                                  25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35});
  std::vector<std::int64_t> wanted(35);
  std::iota(wanted.begin(), wanted.end(), 1);
  CHECK(gpu.download(values) == wanted);
  CHECK_THROWS_WITH(sg::assign(gpu, values, {1, 2}), mentions("cannot assign 2 values"));
}

TEST_CASE("a view works on the user's own memory and a graph keeps its owner") {
  sg::Context gpu;
  void* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, 8 * sizeof(float)) == cudaSuccess);
  std::shared_ptr<void> owner{memory, cudaFree};
  const std::weak_ptr<void> alive = owner;
  auto view = gpu.view(static_cast<float*>(memory), {2, 4}, "mine", std::move(owner));
  sg::fill(gpu, view, 0);
  sg::Step step{gpu, [&](sg::Frame& f) { f.launch(kernel::add, 1, 4, view[1], 1); }};
  run(step, 5);
  CHECK(gpu.download(view) == std::vector<float>{0, 0, 0, 0, 5, 5, 5, 5});
  view = {};
  CHECK_FALSE(alive.expired());
  step.reset();
  CHECK(alive.expired());

  float on_stack = 0;
  CHECK_THROWS_WITH(gpu.view(&on_stack, {1}), mentions("not device, managed or pinned"));
}

TEST_CASE("a reduction covers more than 2^31 elements") {
  constexpr std::int64_t count = (std::int64_t{1} << 31U) + 5;
  sg::Context gpu;
  const auto bytes = gpu.zeros<std::uint8_t>({count});
  sg::fill(gpu, bytes.slice(count - 1, count), 7);
  CHECK(scalar(gpu, sg::sum(gpu, bytes)) == 7);
}
