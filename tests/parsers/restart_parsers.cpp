// The files that the trainer starts or resumes from.
#include <cstring>
#include <stdexcept>

#include "parsers.hpp"
#include "restart/metrics.hpp"
#include "tokenizer/tokenizer.hpp"
#include "train/sample_run.hpp"
#include "train/saved_gpt2.hpp"

namespace {

void read_safetensors(const std::string& bytes) {
  const train::Safetensors file{as_file(bytes)};
  for (const auto& [name, tensor] : file.tensors()) {
    const auto offset = static_cast<std::size_t>(tensor.bytes.data() - file.bytes().data());
    if (offset > bytes.size() || tensor.bytes.size() > bytes.size() - offset) {
      throw std::logic_error{name + " lies outside its file"};
    }
  }
}

std::string example_safetensors() {
  const std::string header =
      R"({"__metadata__":{"a":"b"},"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}})";
  return with_length(header) + std::string(8, '\0');
}

struct SavedCheckpoint {
  SavedCheckpoint() {
    run.save(7);
    const std::string file = contents_of(run.options.checkpoint);
    std::uint64_t length = 0;
    std::memcpy(&length, file.data(), sizeof length);
    header = file.substr(sizeof length, length);
    data = file.substr(sizeof length + length);
    data.resize(data.size() - sizeof(std::uint32_t));
  }

  SampleRun run;
  std::string header;  ///< Its JSON.
  std::string data;    ///< What follows that, but for the checksum.
};

const SavedCheckpoint& saved_checkpoint() {
  static const SavedCheckpoint saved;
  return saved;
}

/// With the right length and checksum, without which a fuzzer would never reach the metadata.
void read_checkpoint_header(const std::string& header) {
  const SavedCheckpoint& saved = saved_checkpoint();
  const std::string file = with_checksum(with_length(header) + saved.data);
  train::read_checkpoint(as_file(file), {saved.run.options, saved.run.corpus});
}

void load_checkpoint_header(const std::string& header) {
  const std::string path = as_file(with_checksum(with_length(header) + saved_checkpoint().data));
  train::read_weights(path, train::describe_model(path).shape);
}

void read_tokenizer(const std::string& bytes) {
  const train::Tokenizer tokenizer{as_file(bytes), "", 100};
  tokenizer.decode(tokenizer.encode("ab a"));
}

void read_model_settings(const std::string& bytes) {
  const SavedGpt2 model;
  model.folder.write("config.json", bytes);
  model.read();
  train::describe_model(model.folder / "");
}

void resume_metrics(const std::string& bytes) {
  const std::string path = as_file(bytes);
  const train::Metrics metrics{path, 2};
  const std::string kept = contents_of(path);
  if (!bytes.starts_with(kept) || !(kept.empty() || kept.ends_with('\n'))) {
    throw std::logic_error{"what was kept is not the file's first lines"};
  }
  if (kept != bytes) throw std::runtime_error{"lines were dropped"};
}

}  // namespace

std::vector<Parser> restart_parsers() {
  return {{"safetensors", read_safetensors, example_safetensors()},
          {"checkpoint", read_checkpoint_header, saved_checkpoint().header},
          {"stored model", load_checkpoint_header, saved_checkpoint().header},
          {"vocabulary", read_tokenizer, R"({"a":0,"b":1,"ab":2,"Ġ":3,"<|endoftext|>":4})"},
          {"tokenizer", read_tokenizer,
           R"({"added_tokens":[{"id":4,"content":"<>"}],"pre_tokenizer":{"type":"ByteLevel"},)"
           R"("model":{"vocab":{"a":0,"b":1,"ab":2,"Ġ":3},"merges":[["a","b"]]}})"},
          {"model settings", read_model_settings,
           R"({"model_type":"gpt2","n_head":2,"activation_function":"gelu_pytorch_tanh"})"},
          {"metrics", resume_metrics, "{\"step\":1,\"loss\":4.5}\n{\"step\":2,\"val_loss\":4}\n"}};
}
