#include <map>

#include "library/kernels.hpp"
#include "record/watch.hpp"
#include "support/catch.hpp"

TEST_CASE("a steady iteration is one graph launch and nothing else", "[cupti]") {
  using sg::trace::Kind;
  const int size = GENERATE(1536, 100'000);
  sg::Context gpu;
  sg::Input<float> batch{gpu, {size}};
  sg::Value<float> rate{gpu};
  sg::Output<float> loss{gpu};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  const auto total = sg::sum(f, batch.tensor());
                  f.launch(kernel::add_scaled, 1, 1, loss, total, rate);
                },
                unchecked()};
  const std::vector<float> ones(size, 1);
  const auto iterate = [&](int times) {
    for (int i = 0; i < times; ++i) {
      batch.set(ones);
      rate.set(1);
      step.run();
      loss.drain();
    }
    loss.flush();
  };
  iterate(5);

  sg::record::Watch watch;
  REQUIRE(watch.attached());
  iterate(200);
  std::map<Kind, int> calls;
  for (const auto& event : watch.take()) ++calls[event.kind];
  for (const Kind note : {Kind::capture_query, Kind::memory_found, Kind::host_write})
    calls.erase(note);

  std::map<Kind, int> wanted{{Kind::graph_launch, 200}};
  if (size > 4096) {  // A large Input is uploaded on a stream of its own.
    wanted.insert({{Kind::copy, 200}, {Kind::event_record, 200}, {Kind::event_wait, 200}});
  }
  CHECK(calls == wanted);
}
