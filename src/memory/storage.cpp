#include "memory/storage.hpp"

#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::detail {

std::string Storage::describe() const {
  return name_.empty() ? "an unnamed tensor of " + ledger::format_bytes(bytes_) : "'" + name_ + "'";
}

std::byte* BorrowedStorage::use(ledger::Range /*part*/, Access /*access*/) {
  if (Body* body = Body::current()) body->retain(*this);
  return memory_;
}

void throw_freed_memory(const std::string& message) {
  throw HazardError{"error[freed-memory]: " + message, {{"freed-memory", message}}};
}

}  // namespace stepgraph::detail
