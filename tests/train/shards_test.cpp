#include <fmt/format.h>
#include <fmt/ranges.h>

#include "data/record.hpp"
#include "data/summary.hpp"
#include "support/catch.hpp"
#include "train/sample_run.hpp"
#include "train/token_files.hpp"

using namespace train;

namespace {

/// As llm.c leaves it. Ids 0 to 299 train, in order, and 1000 to 1049 validate.
struct ShardFolder : ScratchFolder {
  ShardFolder() {
    write("web_val_0.bin", llmc_shard(1000, 50));
    write("web_train_1.bin", llmc_shard(0, 100));
    write("web_train_2.bin", llmc_shard(100, 100));
    write("web_train_10.bin", llmc_shard(200, 100));
    write("README.md", "Tokens.\n");
    write(".DS_Store", "Bud1");
    write("._web_train_1.bin", "Mac OS X");
  }
};

std::vector<int> ids_from(int first, int count) {
  std::vector<int> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

std::vector<int> validation_ids(const Corpus& corpus) {
  std::vector<int> ids(corpus.validation_size());
  corpus.read(corpus.training_size(), ids);
  return ids;
}

std::string data_line(const Corpus& corpus) {
  return summarize_data(corpus, Batches{corpus, {.context = 4, .batch = 2}, 1, 1, 1});
}

}  // namespace

TEST_CASE("a folder or glob or list of shards gives the same tokens") {
  const ShardFolder at;
  const std::string list =
      at.write("list.txt", "\xef\xbb\xbf# all\rweb_val_0.bin \r\n\r\n web_train_*.bin\r\n");
  const std::vector<DataOptions> ways{{.data = {at / ""}},
                                      {.data = {at / "*.bin"}},
                                      {.data = {"@" + list}},
                                      {.data = {at / "web_train_10.bin", at / "./web_train_2.bin",
                                                at / "web_val_0.bin", at / "web_train_1.bin"}},
                                      {.data = {at / "*train*"}, .validation_data = {at / "*val*"}},
                                      {.data = {at / ""}, .validation_data = {at / ""}}};
  for (const DataOptions& way : ways) {
    CAPTURE(way.data, way.validation_data);
    const Corpus corpus{way};
    CHECK(all_of(corpus) == ids_from(0, 300));
    CHECK(corpus.training_size() == 300);
    CHECK(validation_ids(corpus) == ids_from(1000, 50));
  }
  CHECK(data_line(Corpus{at / ""}) ==
        "data: training on 300 tokens of web_train_1.bin and 2 more (llm.c), in epochs of 37.0 "
        "steps; validating on 50 of web_val_0.bin; not using README.md and 1 more");
}

TEST_CASE("a file that is meant for validation or testing does not train") {
  const ShardFolder at;
  SECTION("one of the shards is given to validate, under another name") {
    std::filesystem::create_symlink(at / "web_train_10.bin", at / "link");
    const Corpus corpus{DataOptions{.data = {at / "*.bin"}, .validation_data = {at / "link"}}};
    CHECK(all_of(corpus) == ids_from(0, 200));
    CHECK(validation_ids(corpus) == ids_from(200, 100));
    CHECK_THAT(data_line(corpus), mentions("not using web_val_0.bin"));
  }
  SECTION("its name or its folder's says so") {
    std::filesystem::create_directory(at / "zoo");
    std::filesystem::create_directory(at / "zoo/validation");
    at.write("zoo/validation/0.bin", llmc_shard(1050, 10));
    at.write("zoo/Web.VALID1.BIN", llmc_shard(1000, 50));
    at.write("zoo/web-test.bin", llmc_shard(2000, 10));
    at.write("zoo/x_interval.bin", llmc_shard(0, 10));
    at.write("zoo/y_test_train.bin", llmc_shard(10, 10));
    const Corpus corpus{at / "zoo/*"};
    CHECK(all_of(corpus) == ids_from(0, 20));
    CHECK(validation_ids(corpus) == ids_from(1000, 60));
    CHECK(corpus.files().unused == std::vector{at / "zoo/web-test.bin"});
  }
  SECTION("unless it is the only file, and then the trainer says so") {
    CHECK_THAT(data_line(Corpus{at / "web_val_0.bin"}), mentions("named for validation"));
  }
}

TEST_CASE("a data set's folder does not validate on its test files") {
  const ShardFolder at;
  const std::string test = at.write("web_test_0.bin", llmc_shard(2000, 10));
  const Corpus corpus{DataOptions{.data = {at / ""}, .validation_data = {at / ""}}};
  CHECK(all_of(corpus) == ids_from(0, 300));
  CHECK(validation_ids(corpus) == ids_from(1000, 50));
  const Corpus tested{DataOptions{.data = {at / ""}, .validation_data = {test}}};
  CHECK(validation_ids(tested) == ids_from(2000, 10));
}

TEST_CASE("shards with no validation file hold out their last tenth") {
  const ShardFolder at;
  const Corpus corpus{at / "*train*"};
  CHECK(corpus.training_size() == 270);
  CHECK(validation_ids(corpus) == ids_from(270, 30));
}

TEST_CASE("nanoGPT's folder gives its token files and not the text beside them") {
  const ScratchFolder at;
  at.write("train.bin", counting_ids(0, 60));
  at.write("val.bin", counting_ids(60, 5));
  for (const char* name : {"input.txt", "meta.pkl", "prepare.py"}) at.write(name, "words");
  const Corpus corpus{at / ""};
  CHECK(all_of(corpus) == ids_from(0, 60));
  CHECK(validation_ids(corpus) == ids_from(60, 5));
  CHECK_THAT(data_line(corpus), mentions("give its vocab_size as --vocab"));
  CHECK_THAT(data_line(Corpus{at / "", Format::automatic, 65}), !mentions("--vocab"));
  CHECK(Corpus{at / "train.bin"}.order() == Order::random);
  CHECK_THROWS_WITH((Batches{corpus, {.context = 5, .batch = 1}, 1, 1, 1}),
                    mentions("val.bin: it is too short: it has 5 tokens"));
}

TEST_CASE("text files share one alphabet") {
  const ScratchFolder at;
  at.write("1.txt", "ab\r\n");
  at.write("2.txt",
           "\xef\xbb\xbf"
           "ba");
  at.write("val.txt", "z");
  at.write("README.txt", "Texts.");
  const Corpus corpus{at / ""};
  CHECK(corpus.alphabet() == "\nabz");
  CHECK(text_of(corpus, all_of(corpus)) == "ab\nba");
  CHECK(text_of(corpus, validation_ids(corpus)) == "z");
}

TEST_CASE("a shard that does not belong with the others is refused by name") {
  const auto [name, contents, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"x.bin", counting_ids(0, 9), "its format is headerless, and that of"},
      {"x.bin", llmc_header(20240801, 7, 1) + counting_ids<int>(0, 1), "it is from another tok"},
      {"x_val.bin", llmc_header(20240801, 7, 1) + counting_ids<int>(0, 1), "it is from another"},
      {"x.bin", llmc_shard(0, 9).substr(0, 1030), "it is truncated"},
      {"x.bin", llmc_shard(50255, 9), "token 2 has id 50257"},
      {"x.bin", llmc_shard(0, 0), "it holds no tokens"},
      {"x.bin", "", "the file is empty"},
  }));
  const ShardFolder at;
  at.write(name, contents);
  CHECK_THROWS_WITH(Corpus{at / ""}, mentions(name + ": " + cause));
}

TEST_CASE("names that give no sound set of shards are refused with the cause") {
  const ShardFolder at;
  const auto open = [](std::vector<std::string> data, std::vector<std::string> validation = {}) {
    return Corpus{DataOptions{.data = std::move(data), .validation_data = std::move(validation)}};
  };
  CHECK_THROWS_WITH(open({at / "*.npy"}), mentions("*.npy: no file matches it"));
  CHECK_THROWS_WITH(open({at / "", at / "./web_train_1.bin"}), mentions("given twice"));
  CHECK_THROWS_WITH(open({at / "*train*"}, {at / "*train*"}), mentions("nothing is left to train"));
  CHECK_THROWS_WITH(open({at / "*train*"}, {at / "README.md"}), mentions("its format is text"));
  CHECK_THROWS_WITH(open({"@" + at.write("list", "gone.bin\n")}), mentions("gone.bin: No such"));
  CHECK_THROWS_WITH(open({"@" + at.write("list", "# none\n")}), mentions("names no file"));
  std::filesystem::create_directory(at / "new");
  CHECK_THROWS_WITH(open({at / "new"}), mentions("new: the folder is empty"));
  at.write("new/0.parquet", "PAR1");
  CHECK_THROWS_WITH(open({at / "new"}), mentions("no .bin, .npy or .txt shard, only 0.parquet"));
}

TEST_CASE("thousands of shards are joined in the order of their numbers") {
  const ScratchFolder at;
  for (int i = 0; i < 2000; ++i) at.write(fmt::format("{}.bin", i), counting_ids(3 * i, 3));
  CHECK(all_of(Corpus{at / ""}) == ids_from(0, 6000));
}

TEST_CASE("a checkpoint refuses other shards and notes another order or validation") {
  const ShardFolder at;
  SampleRun run;
  run.corpus = Corpus{at / ""};
  run.save(7);
  const auto notes = [&](const DataOptions& options) {
    run.corpus = Corpus{options};
    return fmt::format("{}", fmt::join(run.read().changes, "\n"));
  };
  CHECK(notes({.data = {at / "*.bin"}}).empty());
  CHECK(run.read().checkpoint == run.checkpoint(7));
  CHECK_THAT(notes({.data = {at / ""}, .order = Order::random}),
             mentions("data_order was epochs and is now random"));
  CHECK_THAT(notes({.data = {at / "*train*"}}), mentions("last tenth, which has been trained on"));

  at.write("web_val_0.bin", llmc_shard(2000, 50));
  CHECK_THAT(notes({.data = {at / ""}}), mentions("val_data was 1 file with CRC-32"));
  CHECK(!run.read().checkpoint.progress.losses.best_validation);

  run.options.config.batch *= 2;
  CHECK_THAT(notes({.data = {at / ""}}), mentions("the place in the epochs"));

  std::filesystem::rename(at / "web_train_1.bin", at / "web_train_11.bin");
  CHECK_THROWS_WITH(notes({.data = {at / ""}}), mentions("data_shards was 3 files"));
}

TEST_CASE("a single file adds nothing to a checkpoint") {
  const ShardFolder at;
  CHECK(record_data(Corpus{at / "web_train_1.bin"}).empty());
}
