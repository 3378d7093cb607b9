#include "library/differential/machine.hpp"

#include <future>
#include <optional>

namespace differential {
namespace {

using Kind = Operation::Kind;
using Way = Operation::Way;

class Body {
 public:
  Body(Machine& machine, sg::Frame& frame, int tensors)
      : machine_{machine}, frame_{frame}, temporaries_(tensors), addresses_(tensors) {}

  void run(const std::vector<Operation>& operations, int depth) {
    std::optional<sg::Fork> fork;
    ForeignStream& foreign = machine_.foreign.at(depth);
    for (const Operation& operation : operations) {
      sg::Tensor<int>& target = temporaries_[operation.to.tensor];
      const auto then = [&] { run(operation.then, depth + 1); };
      const auto otherwise = [&] { run(operation.otherwise, depth + 1); };
      switch (operation.kind) {
        case Kind::make:
          target = frame_.empty<int>({operation.to.count});
          addresses_[operation.to.tensor] = nullptr;
          break;
        case Kind::drop: target = {}; break;
        case Kind::fork:
          operation.is_foreign ? foreign.fork_from(frame_.stream())
                               : void(fork.emplace(frame_.fork()));
          break;
        case Kind::join: fork ? fork.reset() : foreign.join_to(frame_.stream()); break;
        case Kind::choose:
          frame_.run_if(target, then, operation.otherwise.empty() ? sg::Frame::Arm{} : otherwise);
          break;
        case Kind::repeat:
          frame_.run_while(target, [&] {
            then();
            frame_.launch(kernel::count_down, 1, 1, target);
          });
          break;
        case Kind::interrupt: frame_.run_eagerly(machine_.breaks.at(operation.salt)); break;
        case Kind::blend:
          if (!operation.on_fork) {
            blend(operation, frame_);
          } else {
            fork ? blend(operation, *fork) : blend_raw(operation, foreign.get());
          }
      }
    }
  }

 private:
  sg::Tensor<int> whole(int tensor) const {
    if (tensor < lasting_count) return machine_.lasting[tensor];
    if (tensor == input) return machine_.batch.tensor();
    if (tensor == value) return machine_.scalar.tensor().reshape({1});
    return is_output(tensor) ? machine_.outputs[tensor - first_output].tensor()
                             : temporaries_[tensor];
  }

  sg::Tensor<int> view(const Part& part) const {
    return whole(part.tensor).slice(part.begin, part.begin + part.count);
  }

  int* address(const Part& part, Way way) {
    int*& known = addresses_[part.tensor];
    if (way != Way::remembered || known == nullptr) known = view(part).data() - part.begin;
    return known + part.begin;
  }

  void blend_raw(Operation operation, cudaStream_t stream) {
    int* to = address(operation.to, operation.way);
    const int* from = address(operation.from, operation.way);
    void* arguments[] = {static_cast<void*>(&to), &operation.to.count, static_cast<void*>(&from),
                         &operation.from.count,   &operation.salt,     &operation.how,
                         &operation.microseconds};
    cudaLaunchKernel(reinterpret_cast<const void*>(kernel::blend), 1, 32, arguments, 0, stream);
  }

  void blend(const Operation& operation, sg::Queue& queue) {
    const auto launch = [&] {
      queue.launch(kernel::blend, 1, 32, view(operation.to), operation.to.count,
                   view(operation.from), operation.from.count, operation.salt, operation.how,
                   operation.microseconds);
    };
    if (operation.way == Way::launch) return launch();
    if (operation.way == Way::helper) return std::async(std::launch::async, launch).get();
    if (operation.way != Way::call) return blend_raw(operation, queue.stream());
    queue.call({view(operation.from)}, {view(operation.to)},
               [&](cudaStream_t stream) { blend_raw(operation, stream); });
  }

  Machine& machine_;
  sg::Frame& frame_;
  std::vector<sg::Tensor<int>> temporaries_;
  std::vector<int*> addresses_;
};

}  // namespace

Machine::Machine() {
  for (int i = 0; i < lasting_count; ++i) lasting.push_back(gpu.zeros<int>({fixed_size}));
  for (int i = 0; i < output_count; ++i)
    outputs.emplace_back(gpu, sg::Shape{fixed_size}, sg::PortOptions{"", 2 * i});
  scalar.set(0);
  const auto steer = [this] {
    const int first = gpu.download(lasting[0])[0];
    scalar.set(steered(first));
    return first;
  };
  breaks.emplace_back([=](const auto&) { return steer(), sg::Flow::proceed; });
  breaks.emplace_back(
      [=](const auto&) { return std::async(std::launch::async, steer).get(), sg::Flow::proceed; },
      sg::Break::Others::take_turns);
  breaks.emplace_back(
      [=](const auto&) { return skips(steer()) ? sg::Flow::skip_rest : sg::Flow::proceed; });
}

void Machine::run_body(sg::Frame& frame, const Program& program) {
  frame.launch(kernel::sleep, 1, 1, 0);  // A body must have some work.
  Body{*this, frame, program.tensors}.run(program.operations, 0);
}

}  // namespace differential
