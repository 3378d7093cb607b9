#include "restart/metrics.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace train {
namespace {

/// How many bytes at the start of the file are whole lines of steps up to `last_step`.
std::size_t bytes_to_keep(const std::string& path, std::int64_t last_step) {
  std::ifstream file{path, std::ios::binary};
  if (!file) throw std::runtime_error{"cannot read " + path};
  std::size_t kept = 0;
  std::array<char, 4096> line{};
  while (file.getline(line.data(), line.size()).good()) {
    const auto record = nlohmann::json::parse(line.data(), nullptr, false);
    const auto step = record.find("step");
    if (step == record.end() || !step->is_number_integer() || *step > last_step) break;
    kept += static_cast<std::size_t>(file.gcount());
  }
  return kept;
}

}  // namespace

Metrics::Metrics(const std::string& path, std::int64_t steps_done) : steps_done_{steps_done} {
  if (path.empty()) return;
  Descriptor& file = file_.emplace(path, O_WRONLY | O_CREAT | O_APPEND);
  if (!file.is_regular()) return;
  if (!file.try_lock()) {
    throw std::runtime_error{fmt::format("{}: another process is writing to it", path)};
  }
  file.truncate(steps_done > 0 ? bytes_to_keep(path, steps_done) : 0);
}

void Metrics::add_step(std::int64_t step, float loss, float rate, double ms) {
  if (!file_ || step <= steps_done_) return;
  const std::string outcome =
      std::isfinite(loss) ? fmt::format(R"("loss":{})", loss) : R"("skipped":true)";
  pending_ += fmt::format(R"({{"step":{},{},"learning_rate":{},"ms_per_step":{:.4f}}})", step,
                          outcome, rate, ms);
  pending_ += '\n';
}

void Metrics::add_validation(std::int64_t step, double loss) {
  if (!file_ || step <= steps_done_) return;
  pending_ += fmt::format(R"({{"step":{},"val_loss":{}}})", step, loss);
  pending_ += '\n';
}

void Metrics::flush() {
  if (file_) file_->write(bytes_of(pending_));
  pending_.clear();
}

void Metrics::sync() {
  flush();
  if (file_) file_->sync();
}

}  // namespace train
