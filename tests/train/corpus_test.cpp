#include <algorithm>
#include <numeric>

#include "batches.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

using namespace train;

namespace {

template <class Word>
std::string packed(const std::vector<Word>& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)};
}

std::string llmc_header(std::uint32_t magic, std::uint32_t version, std::uint32_t count) {
  std::vector<std::uint32_t> header{magic, version, count};
  header.resize(256);
  return packed(header);
}

std::vector<int> all_of(const Corpus& corpus) {
  std::vector<int> ids(corpus.size());
  corpus.read(0, ids);
  return ids;
}

}  // namespace

TEST_CASE("text is read by the byte with its own alphabet") {
  const ScratchFolder folder;
  const Corpus corpus{folder.write("text.txt", "cabé\n")};
  CHECK(corpus.vocabulary() == 6);
  CHECK(all_of(corpus) == std::vector{3, 1, 2, 5, 4, 0});
  CHECK(corpus.decode(corpus.encode("ébb")) == "ébb");
  CHECK_THROWS_WITH(corpus.encode("z"), mentions("lacks byte 0x7a"));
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
  CHECK(gpt2.decode(gpt2.encode(" 5  11 ")) == "5 11");
  CHECK_THROWS_WITH(gpt2.encode("5 hello"), mentions("a prompt is ids"));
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
