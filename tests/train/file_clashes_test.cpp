#include "file_clashes.hpp"

#include "support/catch.hpp"
#include "support/files.hpp"

using namespace train;

TEST_CASE("no output replaces a file that another flag stands for") {
  const ScratchFolder at;
  for (const char* name : {"model", "words"}) std::filesystem::create_directory(at / name);
  std::filesystem::create_hard_link(at.write("a.txt", "a"), at / "text-link");
  std::filesystem::create_hard_link(at.write("run.step-1.st", "a"), at / "step-link");
  std::filesystem::create_hard_link(at / "run.step-1.st", at / "run.st");
  Options options;
  options.data = {"@" + at.write("list", "a.txt\n")};
  options.init_from = at / "model";
  options.tokenizer = at.write("words/vocab.json", "{}");
  options.export_folder = at / "out";
  options.checkpoint = at / "run.st";
  options.keeps_best = true;
  options.keep_last = 1;
  const auto [name, flag] = GENERATE(table<std::string, std::string>({
      {"list", "--data"},
      {"text-link", "--data"},
      {"model/model.safetensors", "--init-from"},
      {"model/../model/config.json", "--init-from"},
      {"words/merges.txt", "--tokenizer"},
      {"out/config.json", "--export"},
      {"run.best.st", "--keep-best"},
      {"run.step-9.st", "--keep-last"},
      {"step-link", "--checkpoint"},
  }));
  options.summary = at / name;
  CHECK(find_file_clash(options).value_or("") == flag + " and --summary are both " + at / name);
  for (const char* harmless : {"model/run.json", "out/run.json", "run.step-9.json"}) {
    options.summary = at / harmless;
    CHECK_FALSE(find_file_clash(options));
  }
}

TEST_CASE("a checkpoint and an export may lie beside the first weights") {
  const ScratchFolder at;
  Options options;
  options.init_from = at.write("first.safetensors", "a");
  options.checkpoint = at / "second.safetensors";
  std::filesystem::create_hard_link(options.init_from, options.checkpoint);
  options.export_folder = at / "";
  CHECK_FALSE(find_file_clash(options));
  options.checkpoint = at / "model.safetensors";
  CHECK(find_file_clash(options));
}
