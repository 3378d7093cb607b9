#include <cmath>

#include "support/catch.hpp"
#include "train/sample_run.hpp"
#include "train/saved_gpt2.hpp"

using namespace train;

namespace {

std::vector<float> part(const std::vector<float>& flat, const Parameter& parameter, int count) {
  return {&flat[parameter.offset], &flat[parameter.offset + count]};
}

}  // namespace

TEST_CASE("CRC-32 has its standard check value however the bytes are divided") {
  const std::string digits = "123456789";
  for (std::size_t cut = 0; cut <= digits.size(); ++cut) {
    CHECK(crc32(bytes_of(digits).subspan(cut), crc32(bytes_of(digits).first(cut))) == 0xcbf43926);
  }
}

TEST_CASE("a malformed safetensors header is refused with its cause") {
  const auto tensor = [](const std::string& shape, const std::string& offsets) {
    return R"({"dtype":"U8","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  const std::string four = tensor("[4]", "[0,4]");
  const std::pair<std::string, std::string> cases[] = {
      {"{" + std::string(Safetensors::most_header_bytes, ' ') + "}", "the limit is 1048576"},
      {R"({"a":)" + std::string(1000000, '['), "nests deeper than the limit of 3"},
      {R"({"a":)" + tensor("[[4]]", "[0,4]") + "}", "nests deeper"},
      {"[]", "not a safetensors file"},
      {R"({"a":1e999})", "not a JSON object"},
      {R"({"__metadata__":{"a":1}})", "not a map of strings"},
      {R"({"a":4})", "'a' is no tensor"},
      {R"({"a":)" + tensor("[-4]", "[0,4]") + "}", "'a' is no tensor"},
      {R"({"a":)" + tensor("[4]", "[0]") + "}", "'a' is no tensor"},
      {R"({"a":)" + tensor("[4]", "[4,0]") + "}", "do not fit"},
      {R"({"a":)" + tensor("[4294967296,4294967296]", "[0,0]") + "}", "do not fit"},
      {R"({"a":)" + tensor("[5]", "[0,5]") + "}", "truncated: it lacks at least 1 bytes"},
      {R"({"a":)" + tensor("[3]", "[0,3]") + "}", "bytes follow"},
      {R"({"a":)" + tensor("[3]", "[1,4]") + "}", "leave a gap"},
      {R"({"a":)" + four + R"(,"b":)" + four + "}", "overlap"}};
  const ScratchFolder folder;
  for (const auto& [header, cause] : cases) {
    const std::string path = folder.write("bad", with_length(header) + "data");
    CHECK_THROWS_WITH(Safetensors{path}, mentions(path) && mentions(cause));
  }
  const Safetensors good{folder.write("good", with_length(R"({"\"[[[[":)" + four + "}") + "data")};
  CHECK(good.tensor("\"[[[[", {4}).bytes[0] == 'd');
}

TEST_CASE("null metadata counts as none") {
  const ScratchFolder folder;
  const std::string header =
      R"({"__metadata__":null,"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}})";
  const Safetensors file{folder.write("null", with_length(header) + "data")};
  CHECK(file.metadata().empty());
  CHECK(file.tensors().size() == 1);
}

TEST_CASE("GPT-2's linear weights are transposed and its embedding is padded") {
  SavedGpt2 model{GENERATE(as<std::string>{}, "", "transformer.")};
  model.tensors.push_back({"lm_head.weight", "F32", {3, 2}, model.tensors[0].bytes});
  model.folder.write("config.json", R"({"n_head":2,"layer_norm_epsilon":1e-05})");
  const std::vector<float> flat = model.read(GENERATE("", "model.safetensors"));
  const Parameters parameters{model.config};
  const BlockParameters& block = parameters.blocks[0];
  CHECK(part(flat, parameters.tokens, 8) == std::vector<float>{0, 1, 2, 3, 4, 5, 0, 0});
  CHECK(part(flat, block.qkv.weight, 6) == std::vector<float>{0, 6, 1, 7, 2, 8});
  CHECK(part(flat, block.attention_out.weight, 4) == std::vector<float>{0, 2, 1, 3});
  CHECK(part(flat, block.up.bias, 3) == std::vector<float>{0, 1, 2});
}

TEST_CASE("GPT-2's weights may have 16 bits") {
  SavedGpt2 model;
  const Parameter tokens = Parameters{model.config}.tokens;
  const std::uint16_t bits[] = {0, 0x3c00, 0xc100, 0x0001, 0x7bff, 0x3f80};
  model.tensors[0] = {"wte.weight", "F16", {3, 2}, bytes_of(bits)};
  CHECK(part(model.read(), tokens, 6) == std::vector<float>{0, 1, -2.5, 0x1p-24, 65504, 1.875});
  model.tensors[0].dtype = "BF16";
  CHECK(part(model.read(), tokens, 6) ==
        std::vector<float>{0, 0x1p-7, -8, 0x1p-133, 0x1.fep120, 1});
}

TEST_CASE("weights of another model are refused with the cause") {
  SavedGpt2 model;
  std::string cause;
  const Bytes six = bytes_of(model.numbers).subspan(4, 24);
  SECTION("another shape") {
    model.config.context = 4;
    cause = "'wpe.weight' is [3, 2], and this model needs [4, 2]";
  }
  SECTION("fewer layers") {
    model.config.layers = 2;
    cause = "no tensor 'h.1.ln_1.weight'";
  }
  SECTION("more layers") {
    model.tensors.push_back({"h.1.attn.c_attn.bias", "F32", {6}, six});
    cause = "no place for 'h.1.attn.c_attn.bias'";
  }
  SECTION("a classifier of its own") {
    model.tensors.push_back({"lm_head.weight", "F32", {3, 2}, six});
    cause = "this model ties them";
  }
  SECTION("integers") {
    model.tensors[0].dtype = "I32";
    cause = "'wte.weight' is I32";
  }
  SECTION("NaN") {
    model.numbers[1] = NAN;
    cause = "not finite";
  }
  SECTION("other heads") {
    model.folder.write("config.json", R"({"n_head":1})");
    cause = "config.json: its n_head is 1, and this model needs 2";
  }
  SECTION("settings that leave layers unused") {
    model.folder.write("config.json", R"({"n_layer":0})");
    cause = "config.json: its n_layer is 0, and this model needs 1";
  }
  SECTION("deeply nested settings") {
    model.folder.write("config.json", R"({"activation_function":)" + std::string(100000, '[') +
                                          std::string(100000, ']') + "}");
    cause = "its activation_function is array";
  }
  CHECK_THROWS_WITH(model.read(), mentions(model.folder / "") && mentions(cause));
}

TEST_CASE("a run starts from GPT-2's weights on tokens and not on text") {
  const SavedGpt2 model;
  const std::vector<float> weights = model.read();
  Options options;
  options.config = model.config;
  options.init_from = model.folder / "";
  const Corpus tokens{model.folder.write("tokens.bin", std::string(8, '\0'))};
  CHECK(Keeper{options, tokens}.start().model == ModelState{weights, {}, {}, 0});
  Corpus text{model.folder.write("text.txt", "abc")};
  CHECK_THROWS_WITH(match_data(text, describe_model(options.init_from)),
                    mentions("a file of GPT-2 tokens"));
}
