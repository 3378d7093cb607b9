#include "trace/file.hpp"

#include <cerrno>
#include <cstring>
#include <string_view>

namespace stepgraph::trace {
namespace {

constexpr std::string_view magic = "SGTRACE";
constexpr char format_version = 1;

void read_events(std::istream& file, const std::function<void(Event)>& consume) {
  Decoder decoder{true};
  std::string chunk(1 << 16, '\0');
  while (file.read(chunk.data(), std::ssize(chunk)).gcount() > 0) {
    decoder.feed({chunk.data(), static_cast<std::size_t>(file.gcount())});
    while (auto event = decoder.next()) consume(std::move(*event));
  }
  if (!decoder.ended()) throw TraceError{"it is cut short"};
}

}  // namespace

FileWriter::FileWriter(std::string path) : path_{std::move(path)}, file_{path_, std::ios::binary} {
  file_ << magic << format_version;
  require_success();
}

void FileWriter::write(const Event& event) {
  buffer_.clear();
  encoder_.encode(event, buffer_);
  checksum_ = extend_checksum(checksum_, buffer_);
  file_ << buffer_;
  require_success();
}

void FileWriter::close() {
  buffer_.clear();
  Encoder::encode_end(checksum_, buffer_);
  file_ << buffer_;
  file_.close();
  require_success();
}

void FileWriter::require_success() {
  if (!file_) throw TraceError{"cannot write " + path_ + ": " + std::strerror(errno)};
}

void read_file(const std::string& path, const std::function<void(Event)>& consume) {
  std::ifstream file{path, std::ios::binary};
  if (!file) throw TraceError{"cannot read " + path + ": " + std::strerror(errno)};
  std::string header(magic.size() + 1, '\0');
  if (!file.read(header.data(), std::ssize(header)) || !header.starts_with(magic)) {
    throw TraceError{path + " is not a stepgraph trace"};
  }
  if (header.back() != format_version) {
    throw TraceError{path + " has trace format " +
                     std::to_string(static_cast<unsigned char>(header.back())) +
                     ", and this release reads format 1"};
  }
  try {
    read_events(file, consume);
  } catch (const TraceError& error) {
    throw TraceError{"cannot use the trace " + path + ": " + error.what()};
  }
}

}  // namespace stepgraph::trace
