#include "rules/model/access.hpp"

#include <algorithm>
#include <ranges>

#include "rules/model/argument_heuristics.hpp"

namespace stepgraph::rules {
namespace {

bool is_pytorch_kernel(const Call& call, std::string_view kind) {
  return call.kernel->is_pytorchs() && call.kernel->name.find(kind) != std::string::npos;
}

}  // namespace

Access access_of(const Call& call, const Pointer& pointer) {
  if (pointer.offset == Pointer::source) return Access::read;
  if (pointer.offset == Pointer::destination) {
    return call.kind == trace::Kind::stream_memory ? Access::unknown : Access::write;
  }
  const trace::Field* field = field_at(call, pointer.offset);
  if (!field) return Access::unknown;
  if (field->type == trace::FieldType::const_pointer) return Access::read;
  if (field->type == trace::FieldType::pointer) return Access::may_write;
  if (!call.has(trace::flag::tidy)) return Access::unknown;
  auto operands = call.pointers | std::views::filter([&](const Pointer& each) {
                    return !may_be_stale(call, each);
                  });
  if (may_be_stale(call, pointer)) return Access::unknown;
  const bool is_first = pointer.address == operands.front().address;
  if (is_pytorch_kernel(call, "elementwise_kernel")) {
    const bool is_operand_too =
        std::ranges::count(operands, pointer.address, &Pointer::address) > 1;
    return is_first && !is_operand_too ? Access::write : Access::read;
  }
  if (is_pytorch_kernel(call, "ZeroFunctor")) return Access::write;
  if (is_pytorch_kernel(call, "reduce_kernel")) return is_first ? Access::read : Access::write;
  return Access::unknown;
}

}  // namespace stepgraph::rules
