// Lets the Python tests call the trainer's host code.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include "restart/stored_model.hpp"
#include "tokenizer/tokenizer.hpp"
#include "tokenizer/words.hpp"
#include "train/sample_run.hpp"
#include "train/token_files.hpp"

namespace {

/// Prints a line for each prompt on the standard input. A zero byte ends a prompt.
void answer_prompts(const auto& numbers_for) {
  for (std::string prompt; std::getline(std::cin, prompt, '\0');) {
    fmt::print("{}\n", fmt::join(numbers_for(prompt), " "));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words{argv + 1, argv + argc};
  if (words.size() == 2 && words[0] == "write-checkpoint") {
    SampleRun run;
    run.options.checkpoint = words[1];
    run.save(7);
    return 0;
  }
  if (words.size() == 3 && words[0] == "load-gpt2") {
    const train::Config config = train::describe_model(words[1]).shape;
    train::LockedFile{words[2]}.replace({train::bytes_of(read_weights(words[1], config))});
    for (const train::Parameter& p : train::Parameters{config}.all) {
      fmt::print("{} {} {}\n", p.name, p.offset, fmt::join(p.extents, " "));
    }
    return 0;
  }
  if (words.size() == 2 && words[0] == "encode") {
    const train::Tokenizer tokenizer{words[1], "", 1 << 20};
    answer_prompts([&](const std::string& prompt) {
      const std::vector<int> ids = tokenizer.encode(prompt);
      if (tokenizer.decode(ids) != prompt) throw std::logic_error{"not decoded: " + prompt};
      return ids;
    });
    return 0;
  }
  if (words.size() == 1 && words[0] == "cut") {
    answer_prompts([](const std::string& prompt) {
      std::vector<std::size_t> sizes;
      for (const std::string_view word : train::split_words(prompt)) sizes.push_back(word.size());
      return sizes;
    });
    return 0;
  }
  if (words.size() == 2 && words[0] == "read-data") {
    fmt::print("{}\n", fmt::join(all_of(train::Corpus{words[1]}), " "));
    return 0;
  }
  std::puts(
      "read-data PATH         prints the ids\n"
      "write-checkpoint OUT   writes the sample run's checkpoint\n"
      "encode TOKENIZER       prints the ids of each prompt\n"
      "cut                    prints the sizes of each prompt's words\n"
      "load-gpt2 PATH OUT     writes the flat weights, and prints names, offsets and shapes");
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
