#include "library/differential/program.hpp"

namespace differential {
namespace {

using Kind = Operation::Kind;

}  // namespace

Model::Model() : tensors(first_temporary, std::vector<int>(fixed_size)) {}

void Model::run(const Program& program, std::int64_t iteration) {
  tensors.resize(program.tensors);
  is_used_ = {};
  run(program.operations);
  for (int i = 0; i < output_count; ++i) {
    if (is_used_.at(i)) results.at(i).push_back({iteration, tensors[first_output + i]});
  }
}

bool Model::run(const std::vector<Operation>& operations) {
  for (const Operation& operation : operations) {
    const auto [tensor, begin, count] = operation.to;
    std::vector<int>& to = tensors[tensor];
    if (operation.kind == Kind::make) to.assign(count, 0);
    if (operation.kind == Kind::choose) run(to[0] != 0 ? operation.then : operation.otherwise);
    for (; operation.kind == Kind::repeat && to[0] != 0; --to[0]) run(operation.then);
    if (operation.kind == Kind::interrupt) {
      tensors[value][0] = steered(tensors[0][0]);
      if (operation.salt == 2 && skips(tensors[0][0])) return false;
    }
    if (operation.kind != Kind::blend) continue;
    unsigned digested = operation.salt;
    for (int i = 0; i < operation.from.count; ++i) {
      digested = kernel::digest(digested, tensors[operation.from.tensor][operation.from.begin + i]);
    }
    for (int i = 0; i < count; ++i) {
      to[begin + i] = kernel::blended(to[begin + i], digested, i, operation.how);
    }
    if (is_output(tensor)) is_used_.at(tensor - first_output) = true;
  }
  return true;
}

}  // namespace differential
