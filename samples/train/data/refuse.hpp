#pragma once

#include <stdexcept>
#include <string>

namespace train {

/// Every error about data names the file, and then the cause.
[[noreturn]] inline void refuse_data(const std::string& path, const std::string& cause) {
  throw std::runtime_error{path + ": " + cause};
}

}  // namespace train
