// Products with a bias or with nothing.
#include "layers/hopper/layers.hpp"
#include "layers/hopper/product.cuh"

namespace train::hopper {
namespace {

template <Way WeightWay>
TRAIN_PRODUCT_KERNEL linear_kernel(sg::EarlyStart start, Bf16* out, const Bf16*, TRAIN_MAP in,
                                   const Bf16*, TRAIN_MAP weight, Tiling tiling, const Bf16* bias) {
  run(start, OneProduct<WeightWay>{in, weight, tiling}, [&](auto& worker) {
    while (worker.next()) {
      Sums sums;
      if (bias != nullptr) {
        worker.start_from(sums, bias);
      } else {
        fill(sums, [](int, int, int) { return 0.F; });
      }
      worker.multiply(sums);
      worker.store(sums, out, [](int, int) {});
    }
  });
}

}  // namespace

Halves forward(sg::Queue& q, const Halves& in, const Halves& weight, const Halves& bias,
               Sweep sweep) {
  auto out = q.empty<Bf16>({in.shape()[0], weight.shape()[0]}, "product");
  launch(q, linear_kernel<Way::along>, {resident_pairs(q), 1, sweep}, out, in, weight, bias);
  return out;
}

Halves input_grad(sg::Queue& q, const Halves& grad, const Halves& weight, Sweep sweep) {
  auto out = q.empty<Bf16>({grad.shape()[0], weight.shape()[1]}, "input gradient");
  launch(q, linear_kernel<Way::across>, {resident_pairs(q), 1, sweep}, out, grad, weight, Halves{});
  return out;
}

}  // namespace train::hopper
