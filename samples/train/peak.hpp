// What a card's tensor cores can do, against which the progress line sets a run's rate.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

namespace train {

/// Dense bf16 products with fp32 sums, in 10^12 operations a second, from NVIDIA's data sheets.
inline std::optional<double> peak_tflops_of(std::string_view card) {
  // The first match counts. The blanks and dashes keep out such names as RTX A1000 and GB200.
  constexpr std::pair<std::string_view, double> peaks[] = {
      {"H100 PCIe", 756}, {"H100 NVL", 835}, {"H200 NVL", 835}, {"H100", 989},
      {"H200", 989},      {"A100-", 312},    {"A100 ", 312},    {" B200", 2250}};
  const auto names = [&](std::string_view word) { return card.find(word) != card.npos; };
  for (const auto& [name, peak] : peaks) {
    if (names(name) && !names("MIG")) return peak;
  }
  return {};
}

}  // namespace train
