#include "ledger/handover.hpp"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <future>
#include <optional>

#include "library/thrown.hpp"
#include "stepgraph/error.hpp"

namespace {

using stepgraph::ledger::Descriptor;
using stepgraph::ledger::Offer;
using stepgraph::ledger::Parcel;

/// Its descriptor is a counter, which all copies share.
Parcel counter_parcel(unsigned count, std::string description = "a counter") {
  return {Descriptor{eventfd(count, EFD_NONBLOCK)}, std::move(description)};
}

eventfd_t count_in(const Parcel& parcel) {
  eventfd_t count = 0;
  eventfd_read(parcel.descriptor.get(), &count);
  return count;
}

Parcel fetch(const std::string& handle) {
  return stepgraph::ledger::fetch_parcel(handle, std::chrono::seconds{20});
}

std::string with_other_secret(std::string handle) {
  handle.back() = handle.back() == '0' ? '1' : '0';
  return handle;
}

auto open_files() {
  return std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
}

}  // namespace

TEST_CASE("each handle fetches its own descriptor and leaks none") {
  const auto before = open_files();
  {
    const std::string binary{"\0a\0", 3};
    const Offer first{counter_parcel(3, binary)};
    const Offer second{counter_parcel(4)};
    CHECK(count_in(fetch(second.handle())) == 4);
    CHECK(fetch(first.handle()).description == binary);
    CHECK(count_in(fetch(first.handle())) == 3);
    std::vector<std::future<Parcel>> crowd(32);
    for (auto& one : crowd) one = std::async(std::launch::async, fetch, first.handle());
    for (auto& one : crowd) CHECK(one.get().description == binary);
  }
  CHECK(open_files() == before);
}

TEST_CASE("a descriptor comes from another process and outlives it") {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const Descriptor from_child{ends[0]};
  Descriptor to_parent{ends[1]};
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const Offer offer{counter_parcel(7)};
    const std::string text = offer.handle();
    if (write(to_parent.get(), text.data(), text.size()) > 0) sleep(30);
    _exit(1);
  }
  to_parent = Descriptor{};
  std::string handle(4096, ' ');
  handle.resize(std::max<ssize_t>(0, read(from_child.get(), handle.data(), handle.size())));
  const Parcel parcel = fetch(handle);

  kill(child, SIGSTOP);
  waitpid(child, nullptr, WUNTRACED);
  CHECK_THROWS_WITH(stepgraph::ledger::fetch_parcel(handle, std::chrono::milliseconds{50}),
                    mentions("did not answer within 0.05 s"));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  CHECK_THROWS_WITH(fetch(handle), mentions("has ended"));
  CHECK(count_in(parcel) == 7);
}

TEST_CASE("a wrong or withdrawn handle is refused") {
  const Offer other{counter_parcel(1)};
  std::optional<Offer> offer{std::in_place, counter_parcel(2)};
  const std::string handle = offer->handle();
  const std::string cut = handle.substr(0, handle.size() - 1);
  for (const std::string& wrong : {std::string{}, cut, cut + "x", cut + '\0', handle + "0",
                                   "S" + handle.substr(1), std::string(5000, '0')}) {
    CHECK_THAT(thrown<stepgraph::UsageError>([&] { fetch(wrong); }).what(),
               mentions("not a handle"));
  }
  CHECK_THROWS_WITH(fetch(with_other_secret(handle)), mentions("damaged"));
  offer = std::nullopt;
  CHECK_THROWS_WITH(fetch(handle), mentions("has freed it"));
  CHECK(count_in(fetch(other.handle())) == 1);
}

TEST_CASE("an importer with no descriptor left does not blame the exporter") {
  const Offer offer{counter_parcel(1)};
  const std::string handle = offer.handle();
  const auto outcome = [](const std::string& wanted) -> std::string {
    try {
      return fetch(wanted).description;
    } catch (const stepgraph::Error& error) {
      return error.what();
    }
  };
  // The sanitizers need descriptors to check a type that is new to them, so these come first.
  CHECK(outcome(handle) == "a counter");
  CHECK_THAT(outcome(with_other_secret(handle)), mentions("damaged"));
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const int lowest_free = counter_parcel(0).descriptor.get();
  const rlimit tight{static_cast<rlim_t>(lowest_free + 1), usual.rlim_max};  // For the socket.
  setrlimit(RLIMIT_NOFILE, &tight);
  const std::string message = outcome(handle);
  setrlimit(RLIMIT_NOFILE, &usual);
  CHECK_THAT(message, mentions("this process has too many open files"));
}
