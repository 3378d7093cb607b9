#include "ledger/pickle.hpp"

#include "rules/report/report.hpp"

namespace stepgraph::ledger {

void Pickle::little_endian(std::uint64_t value, int bytes) {
  for (int i = 0; i < bytes; ++i, value >>= 8U) bytes_ += static_cast<char>(value & 0xffU);
}

// Both forms are signed, so each leaves its top bit clear.
void Pickle::integer(std::uint64_t value) {
  if (value >> 31U == 0) {
    bytes_ += 'J';
    return little_endian(value, 4);
  }
  const int bytes = value >> 63U == 0 ? 8 : 9;
  bytes_ += '\x8a';
  bytes_ += static_cast<char>(bytes);
  little_endian(value, bytes);
}

void Pickle::text(std::string_view value) {
  const std::string valid = rules::printable(value);
  bytes_ += 'X';
  little_endian(valid.size(), 4);
  bytes_ += valid;
}

void Pickle::pair(std::uint64_t first, std::uint64_t second) {
  integer(first);
  integer(second);
  bytes_ += '\x86';
}

std::uint32_t Pickle::remember() {
  bytes_ += 'r';
  little_endian(remembered_, 4);
  return remembered_++;
}

void Pickle::recall(std::uint32_t number) {
  bytes_ += 'j';
  little_endian(number, 4);
}

}  // namespace stepgraph::ledger
