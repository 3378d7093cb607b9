// Products with a bias or with nothing.
#include "layers/hopper/layers.hpp"
#include "layers/hopper/product.cuh"

namespace train::hopper {
namespace {

template <Way WeightWay, bool KeepsWeight>
TRAIN_PRODUCT_KERNEL linear_kernel(sg::EarlyStart start, Bf16* out, const Bf16*, TRAIN_MAP in,
                                   const Bf16*, TRAIN_MAP weight, Tiling tiling, const Bf16* bias) {
  run(start, OneProduct<WeightWay, KeepsWeight>{in, weight, tiling}, [&](auto& worker) {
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

template <Way WeightWay>
void multiply(sg::Queue& q, const Halves& out, const Halves& in, const Halves& weight,
              const Halves& bias, Sweep sweep) {
  if (in.shape()[1] == kept_depth) {
    launch(q, linear_kernel<WeightWay, true>, by_columns(q, out, sweep), out, in, weight, bias);
  } else {
    launch(q, linear_kernel<WeightWay, false>, {resident_pairs(q), 1, sweep}, out, in, weight,
           bias);
  }
}

}  // namespace

Halves forward(sg::Queue& q, const Halves& in, const Halves& weight, const Halves& bias,
               Sweep sweep) {
  auto out = q.empty<Bf16>({in.shape()[0], weight.shape()[0]}, "product");
  multiply<Way::along>(q, out, in, weight, bias, sweep);
  return out;
}

Halves input_grad(sg::Queue& q, const Halves& grad, const Halves& weight, Sweep sweep) {
  auto out = q.empty<Bf16>({grad.shape()[0], weight.shape()[1]}, "input gradient");
  multiply<Way::across>(q, out, grad, weight, {}, sweep);
  return out;
}

}  // namespace train::hopper
