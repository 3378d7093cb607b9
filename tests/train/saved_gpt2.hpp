// Safetensors files as other programs write them.
#pragma once

#include <algorithm>

#include "parameters.hpp"
#include "restart/safetensors.hpp"
#include "restart/stored_model.hpp"
#include "support/files.hpp"

inline std::string with_length(const std::string& header) {
  const std::uint64_t length = header.size();
  return std::string{reinterpret_cast<const char*>(&length), 8} + header;
}

/// A GPT-2 as Hugging Face stores it, in which each tensor counts up from 0.
struct SavedGpt2 {
  explicit SavedGpt2(const std::string& prefix = "") {
    for (int i = 0; i < 64; ++i) numbers.push_back(static_cast<float>(i));
    for (train::Parameter parameter : train::Parameters{config}.unpadded()) {
      if (parameter.name.starts_with("h.")) std::ranges::reverse(parameter.extents);
      tensors.push_back({prefix + parameter.name, "F32", parameter.extents,
                         train::bytes_of(numbers).first(4 * parameter.size())});
    }
    tensors.push_back(
        {prefix + "h.0.attn.bias", "BOOL", {1, 1, 3, 3}, train::bytes_of(numbers).first(9)});
  }

  std::vector<float> read(const std::string& name = "") const {
    std::string bytes = train::safetensors_header({{"format", "pt"}}, tensors);
    for (const train::StoredTensor& tensor : tensors)
      bytes.append(tensor.bytes.begin(), tensor.bytes.end());
    folder.write("model.safetensors", bytes);
    return train::read_weights(folder / name, config);
  }

  ScratchFolder folder;
  train::Config config{1, 2, 2, 3, 1, 3};
  std::vector<float> numbers;
  std::vector<train::StoredTensor> tensors;
};
