#include <algorithm>
#include <numeric>
#include <random>

#include "batches.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "train/token_files.hpp"

using namespace train;

TEST_CASE("text is read by the byte with its own alphabet") {
  const ScratchFolder folder;
  const Corpus corpus{folder.write("text.txt", "cabé\n")};
  CHECK(corpus.vocabulary() == 6);
  CHECK(all_of(corpus) == std::vector{3, 1, 2, 5, 4, 0});
  CHECK(text_of(corpus, all_of(corpus)) == "cabé\n");
}

TEST_CASE("the token files of llm.c and nanoGPT are read") {
  const ScratchFolder folder;
  const std::string shorts = packed<std::uint16_t>({7, 50256, 0});
  const Corpus gpt2{folder.write("a.tokens", llmc_header(20240520, 1, 3) + shorts)};
  CHECK(all_of(gpt2) == std::vector{7, 50256, 0});
  CHECK(gpt2.vocabulary() == 50257);
  const Corpus llama{
      folder.write("b.bin", llmc_header(20240801, 7, 2) + packed<std::uint32_t>({128000, 1}))};
  CHECK(all_of(llama) == std::vector{128000, 1});
  CHECK(all_of(Corpus{folder.write("train.bin", shorts)}) == all_of(gpt2));
  CHECK(all_of(Corpus{folder.write("train.dat", shorts), Format::nanogpt}) == all_of(gpt2));
}

TEST_CASE("a bad data file is refused with its name and the cause") {
  const std::string three = packed<std::uint16_t>({1, 2, 3});
  const auto [contents, cause] = GENERATE_COPY(table<std::string, std::string>({
      {"", "the file is empty"},
      {"abc", "truncated: 16-bit tokens"},
      {llmc_header(20240520, 1, 3).substr(0, 100), "truncated inside its llm.c header"},
      {llmc_header(20240520, 1, 4) + three, "truncated: the header promises 4 tokens"},
      {llmc_header(20240520, 1, 2) + three, "too long"},
      {llmc_header(20240520, 2, 3) + three, "version is 2, not 1"},
      {packed<std::uint16_t>({1, 50257}), "token 1 has id 50257, which is past the vocabulary"},
      {llmc_header(20240801, 7, 1) + packed<std::uint32_t>({~0U}), "has id 4294967295"},
  }));
  const ScratchFolder folder;
  CHECK_THROWS_WITH(Corpus{folder.write("bad.bin", contents)},
                    mentions("bad.bin: ") && mentions(cause));
}

TEST_CASE("wider ids with no header are not taken for 16-bit ones") {
  const ScratchFolder folder;
  // Ids of a small vocabulary, of GPT-2's, and on both sides of 2^16.
  const int first = GENERATE(0, 40000, 65500);
  std::vector<int> wanted(64);
  std::iota(wanted.begin(), wanted.end(), first);
  const std::string wide = folder.write("wide.bin", counting_ids<std::uint32_t>(first, 64));
  const std::string wider = folder.write("wider.bin", counting_ids<std::uint64_t>(first, 64));
  CHECK_THROWS_WITH(Corpus{wide}, mentions("wide.bin: ") && mentions("--data-format uint32"));
  CHECK_THROWS_WITH(Corpus{wider}, mentions("--data-format uint64"));
  CHECK(all_of(Corpus{wide, Format::uint32, 70000}) == wanted);
  CHECK(all_of(Corpus{wider, Format::uint64, 70000}) == wanted);
  CHECK(Corpus{wide, Format::nanogpt, 70000}.size() == 128);
}

TEST_CASE("16-bit ids are not taken for wider ones or for another kind of file") {
  const ScratchFolder folder;
  std::vector<std::uint16_t> bases(64);
  for (std::size_t i = 0; i < bases.size(); ++i) bases[i] = i * i % 5;
  CHECK(Corpus{folder.write("bases.bin", packed(bases))}.size() == 64);
  // As bytes, id 1152 starts a pickle, and id 35615 starts gzip's signature.
  for (const int first : {1152, 35615}) {
    CHECK(all_of(Corpus{folder.write("ids.bin", counting_ids(first, 64))}).front() == first);
  }
}

TEST_CASE("a file that is not training data is named for what it is") {
  const auto [name, contents, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"a.zst", "\x28\xb5\x2f\xfd", "compressed with zstd"},
      {"a.parquet", "PAR1\x15\x04 some text", "a Parquet table"},
      {"gpt2_124M.bin", llmc_header(20240326, 3, 0), "an llm.c model"},
      {"gpt2_tokenizer.bin", llmc_header(20240328, 2, 0), "an llm.c tokenizer"},
      {"hellaswag_val.bin", llmc_header(20240522, 1, 0), "multiple-choice"},
      {"a.bin", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"a.dat", counting_ids(0, 400), "binary data, not text"},
      {"a.npy", counting_ids(0, 400), "lacks NumPy's header"},
      {"shards.txt", "a.bin\r\nb.bin\r\n", "put @ before its name"},
  }));
  const ScratchFolder folder;
  folder.write("a.bin", counting_ids(0, 9));  // The list's first shard.
  const std::string path = folder.write(name, contents);
  CHECK_THROWS_WITH(Corpus{path}, mentions(name + ": ") && mentions(cause));
  CHECK(Corpus{path, Format::text}.is_text());
}

TEST_CASE("text whose first line only ends as a shard's name does is text") {
  const ScratchFolder folder;
  const std::string line =
      GENERATE(as<std::string>{}, "Save it as ids.npy", std::string(300, 'a') + ".bin");
  CHECK(Corpus{folder.write("notes.txt", line + "\nand go on.\n")}.is_text());
}

TEST_CASE("text that names a format or has stray control bytes is still text") {
  const ScratchFolder folder;
  const std::string text = GENERATE(as<std::string>{}, "PAR1 starts a Parquet file", "GGUF is one",
                                    "a\tb\f\x1b[1mc\x1b[0m\x1a", std::string{"ab\0cd", 5});
  const Corpus corpus{folder.write("a.txt", text)};
  CHECK(text_of(corpus, all_of(corpus)) == text);
}

TEST_CASE("a damaged NumPy header is refused with the cause") {
  const auto with_shape = [](const std::string& shape) {
    return npy_file("{'descr': '<u2', 'fortran_order': False, 'shape': " + shape + ", }",
                    counting_ids(0, 3));
  };
  const ScratchFolder folder;
  const auto open = [&](const std::string& bytes) { return Corpus{folder.write("a.npy", bytes)}; };
  CHECK(all_of(open(with_shape("(3,)"))) == std::vector{0, 1, 2});
  CHECK_THROWS_WITH(open(with_shape("(4,)")), mentions("truncated: the header promises 4"));
  CHECK_THROWS_WITH(open(with_shape("(3,)").substr(0, 20)), mentions("truncated inside"));
  CHECK_THROWS_WITH(open(with_shape("(3,)").replace(6, 1, "\4")), mentions("version is 4"));
  // The last one's bytes come to 6, modulo 2^64.
  for (const char* shape : {"3", "(3,", "(-3,)", "(9223372036854775811,)"}) {
    CHECK_THROWS_WITH(open(with_shape(shape)), mentions("no readable 'shape'"));
  }
}

TEST_CASE("a file far larger than memory opens and a late bad id is still caught") {
  const ScratchFolder folder;
  const std::string path = folder.write("sparse.bin", "");
  std::filesystem::resize_file(path, std::uintmax_t{1} << 38U);
  std::ofstream{path, std::ios::app | std::ios::binary} << packed<std::uint16_t>({9, 60000});
  const Corpus corpus{path};
  int id = 0;
  corpus.read(corpus.size() - 2, {&id, 1});
  CHECK(id == 9);
  CHECK_THROWS_WITH(corpus.read(corpus.size() - 1, {&id, 1}), mentions("token 137438953473 has"));
}

TEST_CASE("batches keep training and validation apart") {
  const ScratchFolder folder;
  const Config config{.context = 4, .batch = 3};
  std::vector<std::uint16_t> counting(200);
  std::iota(counting.begin(), counting.end(), 0);
  const Corpus corpus{folder.write("count.bin", packed(counting))};
  Batches batches{corpus, config, 2, 1, 100};

  int highest = 0;
  for (int step = 0; step < 300; ++step) {
    const auto ids = batches.training(step);
    REQUIRE(ids.size() == 48);
    for (const int first : {0, 24}) {
      for (int i = first; i < first + 12; ++i) REQUIRE(ids[i + 12] == ids[i] + 1);
    }
    highest = std::max(highest, std::ranges::max(ids));
  }
  CHECK(highest == 179);
  const int first = batches.training(5)[0];
  CHECK(Batches{corpus, config, 2, 1, 100}.training(5)[0] == first);
  REQUIRE(batches.validation_count() == 2);
  CHECK(batches.validation(0).front() == 180);
  CHECK(batches.validation(1).back() == 199);

  CHECK_THROWS_WITH((Batches{corpus, {.context = 20, .batch = 1}, 1, 1, 1}),
                    mentions("too short: it has 200 tokens, and a context of 20 needs 210"));
}

TEST_CASE("a single file gives the sequences that version 1 checkpoints were trained on") {
  const ScratchFolder folder;
  const Corpus corpus{folder.write("count.bin", counting_ids(0, 1000))};
  const std::uint64_t seed = GENERATE(1, 7);
  Batches second_rank{corpus, {.context = 4, .batch = 3}, 1, seed, 1, 1, 2};
  std::mt19937_64 random{seed * 0x9e3779b97f4a7c15U + 11};
  random.discard(3);
  const auto ids = second_rank.training(11);
  for (const int at : {0, 4, 8}) CHECK(ids[at] == static_cast<int>(random() % (900 - 4)));
}
