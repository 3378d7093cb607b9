// The files that the trainer starts or resumes from.
#include <algorithm>
#include <stdexcept>

#include "parsers.hpp"
#include "restart/metrics.hpp"
#include "restart/pretrained.hpp"
#include "train/sample_run.hpp"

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
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + std::string(8, '\0');
}

/// A sound checkpoint, and the same weights as a pretrained model.
struct Samples {
  Samples() {
    run.save(7);
    const std::string file = contents_of(run.options.checkpoint);
    const train::Safetensors stored{run.options.checkpoint};
    std::size_t data_bytes = 0;
    std::vector<train::StoredTensor> weights;
    std::string weights_data;
    for (auto [name, tensor] : stored.tensors()) {
      data_bytes += tensor.bytes.size();
      if (!name.starts_with("weights.")) continue;
      tensor.name = name.substr(name.find('.') + 1);
      if (name.starts_with("weights.h.")) std::ranges::reverse(tensor.shape);
      weights_data.append(tensor.bytes.begin(), tensor.bytes.end());
      weights.push_back(tensor);
    }
    header = file.substr(8, file.size() - data_bytes - 8);
    data = file.substr(file.size() - data_bytes, data_bytes - 4);
    model = run.folder.write("model", train::safetensors_header({}, weights) + weights_data);
  }

  SampleRun run;
  std::string header;  ///< The checkpoint's JSON.
  std::string data;    ///< What follows that, but for the checksum.
  std::string model;   ///< A path.
};

const Samples& samples() {
  static const Samples made;
  return made;
}

/// With the right length and checksum, without which a fuzzer would never reach the metadata.
void read_checkpoint_header(const std::string& header) {
  std::string file;
  const auto append = [&](auto number) {
    file.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  append(std::uint64_t{header.size()});
  file += header + samples().data;
  append(train::crc32(train::bytes_of(file)));
  train::read_checkpoint(as_file(file), {samples().run.options, samples().run.corpus});
}

void read_model_settings(const std::string& bytes) {
  samples().run.folder.write("config.json", bytes);
  train::read_pretrained(samples().model, samples().run.options.config);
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
          {"checkpoint", read_checkpoint_header, samples().header},
          {"model settings", read_model_settings,
           R"({"model_type":"gpt2","n_head":2,"activation_function":"gelu_pytorch_tanh"})"},
          {"metrics", resume_metrics, "{\"step\":1,\"loss\":4.5}\n{\"step\":2,\"val_loss\":4}\n"}};
}
