#include "tokenizer/tokenizer.hpp"

#include "support/catch.hpp"
#include "support/files.hpp"
#include "tokenizer/words.hpp"

using namespace train;

namespace {

// The two bytes of an é are spelled Ã and ©.
constexpr const char* small_vocabulary =
    R"({"a":0,"b":1,"c":2,"ab":3,"bc":4,"Ġ":5,"Ã":6,"©":7,"<|endoftext|>":8})";

}  // namespace

TEST_CASE("without a vocabulary file a prompt is bytes of the alphabet or ids") {
  const Tokenizer bytes{"", "\t\nab", 50257};
  CHECK(bytes.size() == 4);
  CHECK(bytes.opening_id() == 1);
  CHECK(bytes.encode("ba") == std::vector{3, 2});
  CHECK(bytes.decode(std::vector{3, 2}) == "ba");
  CHECK_THROWS_WITH(bytes.encode("\xff"), mentions("lacks byte 0xff"));

  const Tokenizer ids{"", "", 50257};
  CHECK(ids.opening_id() == 50256);
  CHECK(ids.encode(" 7  50256\n") == std::vector{7, 50256});
  CHECK(ids.decode(std::vector{7, 8}) == "7 8");
  for (const char* prompt : {"50257", "-1", "7 words"}) {
    CHECK_THROWS_WITH(ids.encode(prompt), mentions("without --tokenizer, a prompt is ids"));
  }
}

TEST_CASE("text is cut into words as GPT-2 cuts it") {
  CHECK(split_words("I'll pay  42€,\n\n'né ") ==
        std::vector<std::string_view>{"I", "'ll", " pay", " ", " 42", "€,", "\n", "\n", "'", "né",
                                      " "});
  CHECK(split_words("a\u0915\u0967") == std::vector<std::string_view>{"a\u0915", "\u0967"});
  CHECK_THROWS_WITH(split_words("a\xc3"), mentions("not UTF-8"));
}

TEST_CASE("pairs merge in the order of the merges or else of the ids") {
  const ScratchFolder folder;
  const std::string path = folder.write("encoder.json", small_vocabulary);
  CHECK(Tokenizer{path, "", 9}.encode("abc<|endoftext|> é") == std::vector{3, 2, 8, 5, 6, 7});
  folder.write("vocab.bpe", "#version: 0.2\r\nb c\r\na b\r\n");
  const Tokenizer tokenizer{folder / "", "", 100};
  CHECK(tokenizer.encode("abc") == std::vector{0, 4});
  CHECK(tokenizer.size() == 9);
  CHECK(tokenizer.opening_id() == 8);
  CHECK(tokenizer.files().at("vocab.json") == small_vocabulary);
  CHECK(tokenizer.files().contains("merges.txt"));
  CHECK_THROWS_WITH(tokenizer.encode("abd"), mentions("no token for 'abd'"));
}

TEST_CASE("a sample is UTF-8 even where it breaks a character") {
  const ScratchFolder folder;
  const Tokenizer tokenizer{folder.write("vocab.json", small_vocabulary), "", 9};
  CHECK(tokenizer.decode(std::vector{7, 5, 6, 7, 8, 6}) == "\ufffd é<|endoftext|>\ufffd");
}

TEST_CASE("a vocabulary that cannot serve is refused with the cause") {
  const auto [contents, cause] = GENERATE(table<std::string, std::string>({
      {"[1]", "not a vocabulary"},
      {"{", "not a vocabulary"},
      {"{}", "empty"},
      {R"({"a":"b"})", "not a map from tokens to ids"},
      {R"({"a":0,"b":0})", "repeat or leave a gap"},
      {R"({"a":0,"b":2})", "repeat or leave a gap"},
      {R"({"▁a":0})", "token 0 is not spelled"},
      {R"({"model":{},"pre_tokenizer":{"type":"Metaspace"}})", "does not cut text as GPT-2"},
      {small_vocabulary, "it has 9 tokens, and the vocabulary here is 8"},
  }));
  const ScratchFolder folder;
  CHECK_THROWS_WITH((Tokenizer{folder / "", "", 8}), mentions("holds no tokenizer.json"));
  const std::string path = folder.write("vocab.json", contents);
  CHECK_THROWS_WITH((Tokenizer{path, "", 8}), mentions(path) && mentions(cause));
  CHECK_THROWS_WITH((Tokenizer{path, "ab", 8}), mentions("this one reads bytes"));
}
