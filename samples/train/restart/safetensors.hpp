// The safetensors container: a length, a JSON header, and then the tensors' bytes back to back.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "mapped_file.hpp"
#include "restart/bytes.hpp"

namespace train {

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string name;
  std::string dtype;  ///< As the format spells it, such as F32.
  std::vector<std::int64_t> shape;
  Bytes bytes;  ///< Not aligned.
};

/// All that precedes the data, in a file that holds `tensors` in this order.
std::string safetensors_header(const Metadata& metadata, const std::vector<StoredTensor>& tensors);

/// A file whose header has been checked against its size. Every error names the file.
class Safetensors {
 public:
  static constexpr std::size_t most_header_bytes = std::size_t{1} << 20U;
  /// The header, a tensor's entry, and its shape.
  static constexpr int most_nesting = 3;

  explicit Safetensors(const std::string& path);

  const std::string& path() const { return path_; }
  Bytes bytes() const { return file_.bytes(); }
  const Metadata& metadata() const { return metadata_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  /// Throws unless it is there, with this shape.
  const StoredTensor& tensor(const std::string& name, const std::vector<std::int64_t>& shape) const;
  /// The same for a matrix that may have more rows, which the result leaves out.
  StoredTensor first_rows(const std::string& name, const std::vector<std::int64_t>& shape) const;

  [[noreturn]] void refuse(const std::string& cause) const;

 private:
  void read_header(Bytes header, Bytes data);

  std::string path_;
  MappedFile file_;
  Metadata metadata_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace train
