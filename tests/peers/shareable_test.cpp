// What one process shows of memory for peers.
#include <stepgraph/peers.hpp>

#include "cuda/driver.hpp"
#include "library/kernels.hpp"
#include "library/snapshot_reader.hpp"
#include "library/thrown.hpp"
#include "support/files.hpp"

namespace {

bool is_mapped(const void* address) {
  return sg::cuda::is_open_to(0, reinterpret_cast<CUdeviceptr>(address));
}

}  // namespace

TEST_CASE("a shareable tensor counts as the pool's memory") {
  sg::Context gpu{with_allocator("limit_mb:8")};
  gpu.record_history();
  const sg::MemoryStats before = gpu.memory();
  auto shared = sg::shareable_zeros<float>(gpu, {1000}, {"mailbox", "peers"});
  CHECK(gpu.download(shared) == std::vector<float>(1000));
  CHECK(gpu.memory().lasting_bytes == before.lasting_bytes + 4000);
  CHECK(gpu.memory().reserved_bytes == before.reserved_bytes + 2 * mebibyte);
  const ScratchFolder folder;
  CHECK(ask_snapshot(gpu.write_snapshot(folder / "peers.pickle"),
                     "[b['requested_size'] for b in blocks if b['state'] != 'inactive']") ==
        "[4000]");
  const auto error =
      thrown<sg::OutOfMemory>([&] { sg::shareable_zeros<std::uint8_t>(gpu, {7 * mebibyte}); });
  CHECK_THAT(error.what(), mentions("mailbox") && mentions("under the limit"));
  shared = {};
  CHECK(gpu.memory().lasting_bytes == before.lasting_bytes);
  CHECK(gpu.memory().reserved_bytes == before.reserved_bytes);
  CHECK(sg::shareable_zeros<float>(gpu, {0}).size() == 0);
}

TEST_CASE("a shareable tensor stays mapped for queued work and no longer") {
  sg::Context gpu;
  auto shared = sg::shareable_zeros<float>(gpu, {1});
  const void* address = shared.data();
  const auto total = gpu.zeros<float>({1});
  gpu.launch(kernel::add, 1, 1, shared, 2);
  gpu.launch(kernel::add_scaled, 1, 1, total, shared, nullptr);  // Loading it later would wait.
  Gate gate{gpu};
  gpu.launch(kernel::add_scaled, 1, 1, total, shared, nullptr);
  shared = {};
  CHECK(is_mapped(address));
  gate.open();
  gpu.synchronize();
  CHECK_FALSE(is_mapped(address));
  CHECK(scalar(gpu, total) == 4);
}

TEST_CASE("a Context that imports its own handle gets its own memory") {
  sg::Context gpu;
  const auto shared = sg::shareable_zeros<float>(gpu, {4, 3, 2}, "mailbox");
  const std::string handle = sg::export_tensor(gpu, shared.slice(1, 3));
  CHECK(sg::export_tensor(gpu, shared.slice(1, 3)) == handle);
  const auto same = sg::import_tensor<float>(gpu, handle);
  CHECK(same.data() == shared.data() + 6);
  CHECK(same.shape().str() == "[2, 3, 2]");
  CHECK(sg::import_tensor(gpu, sg::export_tensor(gpu, shared[3][2][1])).shape().rank() == 0);
}

TEST_CASE("another Context of the process imports a tensor") {
  sg::Context first;
  sg::Context second;
  const auto shared = sg::shareable_zeros<float>(first, {2});
  const auto imported = sg::import_tensor<float>(second, sg::export_tensor(first, shared));
  second.launch(kernel::add, 1, 2, imported, 5);
  second.synchronize();
  CHECK(first.download(shared) == std::vector<float>{5, 5});
  // A graph could not tell that two mappings are the same memory.
  const auto part = sg::import_tensor<float>(second, sg::export_tensor(first, shared.slice(1, 2)));
  CHECK(part.data() == imported.data() + 1);
}

TEST_CASE("a tag with a shareable tensor refuses a pause") {
  sg::Context gpu;
  const auto plain = gpu.full<float>({1}, 7);
  auto shared = sg::shareable_zeros<float>(gpu, {1}, "mailbox");
  const auto apart = sg::shareable_zeros<float>(gpu, {1}, {"flags", "peers"});
  CHECK_THAT(thrown<sg::UsageError>([&] { gpu.pause(sg::default_tag); }).what(),
             mentions("cannot pause tag 'default': it holds 'mailbox'"));
  CHECK_THROWS_WITH(gpu.pause("peers", sg::Contents::drop), mentions("it holds 'flags'"));
  CHECK(scalar(gpu, plain) == 7);

  shared = {};
  for (const std::string& tag : gpu.tags()) gpu.pause(tag);
  CHECK(scalar(gpu, apart) == 0);
  CHECK_THROWS_WITH(sg::shareable_zeros<float>(gpu, {1}), mentions("tag 'default' is paused"));
  gpu.resume(sg::default_tag);
  CHECK(scalar(gpu, plain) == 7);
}

TEST_CASE("an opened tag refuses a pause and keeps its pages in place") {
  sg::Context gpu;
  auto large = gpu.zeros<std::uint8_t>({5 * mebibyte}, {"large", "model"});
  const auto weights = gpu.full<float>({1}, 7, {"weights", "model"});
  gpu.pause("model");
  CHECK_THROWS_WITH(sg::open_to_device(gpu, "model", 0), mentions("it is paused"));
  gpu.resume("model");
  sg::open_to_device(gpu, "model", 0);
  CHECK_THAT(thrown<sg::UsageError>([&] { gpu.pause("model"); }).what(),
             mentions("cannot pause tag 'model': it is open to GPU 0"));

  // The two share one mapping, which could only shrink if the weights were moved.
  const std::size_t reserved = gpu.memory().reserved_bytes;
  large = {};
  gpu.release_unused();
  CHECK(gpu.memory().reserved_bytes == reserved);
  CHECK(scalar(gpu, weights) == 7);
  CHECK(scalar(gpu, gpu.full<float>({2 * mebibyte}, 3, {"later", "model"})) == 3);
}

TEST_CASE("wrong uses of memory for peers are named") {
  sg::Context gpu;
  sg::Context other;
  auto shared = sg::shareable_zeros<float>(gpu, {1}, "mailbox");
  const std::string handle = sg::export_tensor(gpu, shared);
  CHECK_THROWS_WITH(sg::export_tensor(gpu, gpu.zeros<float>({1}, "w")),
                    mentions("cannot export 'w': allocate it with shareable_zeros"));
  CHECK_THROWS_WITH(sg::export_tensor(gpu, {}), mentions("has no memory"));
  CHECK_THROWS_WITH(sg::export_tensor(other, shared), mentions("another Context"));
  CHECK_THROWS_WITH(sg::import_tensor(gpu, ""), mentions("not a handle"));
  CHECK_THROWS_WITH(sg::import_tensor(gpu, handle.substr(0, 40)), mentions("not a handle"));
  CHECK_THROWS_WITH(sg::import_tensor<int>(gpu, handle), mentions("does not hold int32"));
  CHECK_THROWS_WITH(sg::shareable_zeros<float>(gpu, {1}, {"x", sg::temporaries_tag}),
                    mentions("the library's own"));
  CHECK_THROWS_WITH(sg::open_to_device(gpu, "typo", 0), mentions("there is no tag 'typo'"));
  CHECK_THROWS_WITH(sg::open_to_device(gpu, sg::temporaries_tag, 0), mentions("cannot be opened"));
  CHECK_THROWS_WITH(sg::open_to_device(gpu, sg::default_tag, 99), mentions("there is no GPU 99"));
  {
    sg::Step step{gpu, [&](sg::Frame&) { sg::import_tensor(gpu, handle); }};
    CHECK_THROWS_WITH(step.run(), mentions("import_tensor is not allowed inside a step's body"));
  }
  shared = {};
  CHECK_THROWS_WITH(sg::import_tensor(gpu, handle), mentions("its exporter has freed it"));
}

TEST_CASE("verify() leaves shareable memory alone and refuses a step that uses it") {
  sg::Context gpu;
  const auto shared = sg::shareable_zeros<float>(gpu, {1}, "mailbox");
  const auto total = gpu.zeros<float>({1});
  // As a peer might, this writes in the middle of the verification.
  float* const address = shared.data();
  const ForeignStream side;
  int writes = 0;
  sg::StepOptions options = strictly();
  options.hooks.before_capture = [&] {
    raw_add(address, 1, side.get());
    cudaStreamSynchronize(side.get());
    ++writes;
  };
  sg::Step apart{gpu, [&](sg::Frame& f) { f.launch(kernel::add, 1, 1, total, 1); }, options};
  apart.verify();
  CHECK(writes > 0);
  CHECK(scalar(gpu, shared) == static_cast<float>(writes));

  sg::Step step{gpu, [&](sg::Frame& f) { raw_add(address, 1, f.stream()); }, strictly()};
  const auto error = thrown<sg::UsageError>([&] { step.verify(); });
  CHECK_THAT(error.what(), mentions("'mailbox', which peers may be using"));
  CHECK(error.progress() == sg::Progress::none);
  run(step, 5);
  CHECK(scalar(gpu, shared) == static_cast<float>(writes + 5));
}
