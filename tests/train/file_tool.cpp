// Lets the Python tests call the trainer's host code.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "restart/pretrained.hpp"
#include "train/sample_run.hpp"
#include "train/token_files.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> words{argv + 1, argv + argc};
  if (words.size() == 2 && words[0] == "write-checkpoint") {
    SampleRun run;
    run.options.checkpoint = words[1];
    run.save(7);
    return 0;
  }
  if (words.size() == 3 && words[0] == "load-gpt2") {
    const train::Config config = train::preset_named("gpt2").config;
    train::LockedFile{words[2]}.replace({train::bytes_of(read_pretrained(words[1], config))});
    for (const train::Parameter& p : train::Parameters{config}.all) {
      fmt::print("{} {} {}\n", p.name, p.offset, fmt::join(p.extents, " "));
    }
    return 0;
  }
  if (words.size() == 2 && words[0] == "read-data") {
    fmt::print("{}\n", fmt::join(all_of(train::Corpus{words[1]}), " "));
    return 0;
  }
  std::puts(
      "read-data PATH         prints the ids\n"
      "write-checkpoint OUT   writes the sample run's checkpoint\n"
      "load-gpt2 PATH OUT     writes the flat weights, and prints names, offsets and shapes");
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
