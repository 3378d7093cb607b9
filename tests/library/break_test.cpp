#include "library/kernels.hpp"
#include "library/thrown.hpp"

TEST_CASE("a break reads this iteration and steers the rest of it") {
  const sg::Mode mode = GENERATE(sg::Mode::replay, sg::Mode::eager);
  sg::Context gpu;
  const auto count = gpu.zeros<float>({1});
  const auto total = gpu.zeros<float>({1});
  sg::Input<float> one{gpu, {1}};
  sg::Value<float> scale{gpu};
  sg::Output<float> before{gpu};
  sg::Output<float> after{gpu};
  std::vector<float> seen;
  const sg::Break steer{[&](const sg::Break::Arguments& given) {
    seen.push_back(scalar(gpu, given.tensor<float>(0)));
    CHECK(before.latest().iteration == given.iteration);
    gpu.release_unused();
    scale.set(seen.back());
    return given.iteration % 3 == 1 ? sg::Flow::skip_rest : sg::Flow::proceed;
  }};
  int body_calls = 0;
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  ++body_calls;
                  f.launch(kernel::add_scaled, 1, 1, count, one, nullptr);
                  sg::copy(f, before.tensor(), count);
                  const auto kept = f.full<float>({1}, 10);
                  f.run_eagerly(steer, {sg::sum(f, count)});
                  f.full<float>({1}, -1);  // It must not land on `kept`.
                  f.launch(kernel::add_scaled, 1, 1, total, kept, scale);
                  f.launch(kernel::add_scaled, 1, 1, total, one, nullptr);
                  sg::copy(f, after.tensor(), total);
                },
                strictly(mode)};

  float wanted = 0;
  for (int i = 0; i < 30; ++i) {
    one.set({1.F});
    step.run();
    CHECK(seen.at(i) == i + 1);
    if (i % 3 != 1) wanted += static_cast<float>(10 * (i + 1) + 1);
  }
  step.audit();
  CHECK(scalar(gpu, total) == wanted);
  CHECK(seen.size() == 30);
  CHECK(before.flush().size() == 30);
  CHECK(after.flush().size() == 20);
  if (mode == sg::Mode::eager) return;
  CHECK(step.stats().segments == 2);
  CHECK(body_calls < 10);
}

TEST_CASE("a host value that a break passes on by value is a hazard", "[cupti]") {
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  float value = 0;
  const sg::Break change{[&](const auto&) { return ++value, sg::Flow::proceed; }};
  const auto body = [&](sg::Frame& f) {
    f.run_eagerly(change);
    f.launch(kernel::add, 1, 1, total, value);
  };
  SECTION("in replay mode") {
    sg::Step step{gpu, body};
    CHECK(thrown<sg::HazardError>([&] { run(step, 4); }).hazards().at(0).rule == "frozen-value");
  }
  SECTION("and so recapture mode runs eagerly") {
    std::vector<std::string> warnings;
    sg::StepOptions options = in_mode(sg::Mode::recapture);
    collect_warnings(options, warnings);
    sg::Step step{gpu, body, options};
    run(step, 6);
    CHECK(scalar(gpu, total) == 21);
    CHECK(step.mode() == sg::Mode::eager);
    CHECK(warnings.size() == 1);
  }
}

TEST_CASE("what a break cannot do is refused") {
  sg::Context gpu;
  std::function<void(const sg::Break::Arguments&)> action = [](const auto&) {};
  const sg::Break part{[&](const auto& given) { return action(given), sg::Flow::proceed; }};
  sg::Step step{gpu, [&](sg::Frame& f) { f.run_eagerly(part, {f.zeros<float>({1}, "lent")}); },
                unchecked(sg::Mode::replay, GENERATE(0, 9))};
  sg::Step other{gpu, [](sg::Frame& f) { f.zeros<float>({1}); }};

  sg::AnyTensor kept;
  action = [&](const auto& given) {
    kept = given.tensors.at(0);
    CHECK_THROWS_WITH(other.run(), mentions("not allowed inside a Break"));
    CHECK_THROWS_WITH(gpu.pause(sg::temporaries_tag), mentions("not allowed inside a Break"));
  };
  step.run();
  CHECK_THROWS_WITH(kept.data(), mentions("'lent' was lent to a Break"));
  CHECK_THROWS_WITH(step.verify(), mentions("Break twice"));

  action = [](const auto&) { throw std::domain_error{"injected"}; };
  CHECK(thrown<sg::StepError>([&] { step.run(); }).progress() == sg::Progress::partial);
  other.run();
  gpu.synchronize();

  sg::Step inside{
      gpu, [](sg::Frame&) { const sg::Break made{[](const auto&) { return sg::Flow::proceed; }}; }};
  CHECK_THROWS_WITH(inside.run(), mentions("making a Break is not allowed"));
}

TEST_CASE("a body that swallows a skip is refused") {
  sg::Context gpu;
  const sg::Break skip{[](const auto&) { return sg::Flow::skip_rest; }};
  bool caught = false;
  sg::Step step{gpu, [&](sg::Frame& f) {
                  try {
                    f.run_eagerly(skip);
                  } catch (...) {
                    caught = true;
                  }
                }};
  CHECK_THROWS_WITH(step.run(), mentions("the body caught that"));
  CHECK(caught);
}

TEST_CASE("an Output across a break arrives once, with its last value") {
  const bool is_used_on_both_sides = GENERATE(false, true);
  sg::Context gpu;
  sg::Output<float> loss{gpu};
  sg::Value<float> wanted{gpu};
  std::vector<sg::Output<float>::Result> results;
  const auto keep = [&](const auto& more) {
    results.insert(results.end(), more.begin(), more.end());
  };
  const sg::Break log{
      [&](const auto&) { return gpu.synchronize(), keep(loss.drain()), sg::Flow::proceed; }};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  float* address = is_used_on_both_sides ? nullptr : loss.data();
                  sg::fill(f, loss.tensor(), 0);
                  f.run_eagerly(log);
                  raw_add_from(address != nullptr ? address : loss.data(), wanted.data(),
                               f.stream());
                },
                strictly(GENERATE(sg::Mode::replay, sg::Mode::eager))};
  for (int i = 0; i < 8; ++i) {
    wanted.set(100.F + i);
    step.run();
    if (i % 3 == 0) keep(loss.drain());
  }
  keep(loss.flush());
  REQUIRE(results.size() == 8);
  for (int i = 0; i < 8; ++i) CHECK((results[i].iteration == i && results[i].value == 100 + i));
}
