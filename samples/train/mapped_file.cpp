#include "mapped_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <system_error>

namespace train {

MappedFile::MappedFile(const std::string& path) {
  const auto refuse = [&](const std::string& cause) {
    throw std::runtime_error{fmt::format("{}: {}", path, cause)};
  };
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) refuse(error.message());
  if (std::filesystem::is_directory(status)) refuse("it is a folder, not a file");
  if (!std::filesystem::is_regular_file(status)) refuse("it is a pipe or a device, not a file");
  size_ = std::filesystem::file_size(path);
  if (size_ == 0) refuse("the file is empty");

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse(std::generic_category().message(errno));
  void* memory = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int problem = errno;
  close(descriptor);
  if (memory == MAP_FAILED && problem == ENOMEM) {
    refuse("no more files can be mapped; see sysctl vm.max_map_count and ulimit -v");
  }
  if (memory == MAP_FAILED) refuse(std::generic_category().message(problem));
  memory_.reset(static_cast<std::uint8_t*>(memory),
                [size = size_](std::uint8_t* start) { munmap(start, size); });
}

}  // namespace train
