#include <cublasLt.h>
#include <fmt/format.h>

#include <map>
#include <stdexcept>
#include <type_traits>

#include "layers/hopper/layers.hpp"

namespace train {
namespace {

constexpr std::size_t most_workspace_bytes = std::size_t{32} << 20U;
/// The trainer's own kernel gains at a product's two ends, and cuBLASLt's in its middle.
constexpr std::int64_t deepest_own_product = 4096;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error{fmt::format("cuBLASLt failed: {}", cublasLtGetStatusString(status))};
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <class Handle, class Create, class... Args>
Owned<Handle> create(Create make, cublasStatus_t (*destroy)(Handle), Args... args) {
  Handle handle = nullptr;
  check(make(&handle, args...));
  return {handle, destroy};
}

/// The row-major product `op(left) op(right)`, of `rows` by `columns`, summed over `depth`.
struct Problem {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool transpose_left;
  bool transpose_right;
  bool has_bias;
  bool has_gelu;
  cudaDataType_t result_type;

  // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own.
  auto operator<=>(const Problem&) const = default;
};

/// cuBLAS is column-major, so it computes the transposed product: right first, then left.
struct Product {
  Product(cublasLtHandle_t library, const Problem& problem, const void* bias, void* before_gelu)
      : operation{create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F,
                         CUDA_R_32F)},
        left{layout(problem.rows, problem.depth, problem.transpose_left, CUDA_R_16BF)},
        right{layout(problem.depth, problem.columns, problem.transpose_right, CUDA_R_16BF)},
        result{layout(problem.rows, problem.columns, false, problem.result_type)} {
    set(CUBLASLT_MATMUL_DESC_TRANSA, problem.transpose_right ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, problem.transpose_left ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (problem.has_bias) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    if (problem.has_gelu) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU_AUX_BIAS);
      set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, problem.columns);
    }
    point_at(bias, before_gelu);

    const auto wishes = create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(wishes.get(), name, &value, sizeof value));
    };
    // Weight gradients need it for split sums. Plain products would spend a memset on it, for no
    // gain.
    const bool has_workspace = problem.result_type == CUDA_R_32F || problem.has_gelu;
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, has_workspace ? most_workspace_bytes : 0);
    // Split sums meet in fp32, in a fixed order. The choice is not timed, so it is repeatable too.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    int found = 0;
    check(cublasLtMatmulAlgoGetHeuristic(library, operation.get(), right.get(), left.get(),
                                         result.get(), result.get(), wishes.get(), 1, &choice,
                                         &found));
    if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
  }

  static Owned<cublasLtMatrixLayout_t> layout(std::int64_t rows, std::int64_t columns,
                                              bool transposed, cudaDataType_t type) {
    if (transposed) std::swap(rows, columns);
    return create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type, columns, rows,
                  columns);
  }

  void point_at(const void* bias, void* before_gelu) const {
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    if (before_gelu != nullptr) set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, before_gelu);
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t name, Value value) const {
    check(cublasLtMatmulDescSetAttribute(operation.get(), name, static_cast<const void*>(&value),
                                         sizeof(Value)));
  }

  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> left;
  Owned<cublasLtMatrixLayout_t> right;
  Owned<cublasLtMatrixLayout_t> result;
  cublasLtMatmulHeuristicResult_t choice{};
};

struct Factor {
  const Halves& matrix;
  bool transposed = false;
};

}  // namespace

class Linear::Products {
 public:
  /// With `before_gelu`, that gets the product, and `result` its GELU.
  void multiply(sg::Queue& q, const sg::AnyTensor& result, Factor left, Factor right,
                const Halves& bias, Store store, const Halves& before_gelu = {}) {
    const Problem problem{result.shape()[0],
                          result.shape()[1],
                          left.matrix.shape()[left.transposed ? 0 : 1],
                          left.transposed,
                          right.transposed,
                          static_cast<bool>(bias),
                          static_cast<bool>(before_gelu),
                          result.dtype() == sg::DType::fp32 ? CUDA_R_32F : CUDA_R_16BF};
    q.call({left.matrix, right.matrix, bias}, {result, before_gelu}, [&](cudaStream_t stream) {
      if (!library_) library_ = create(cublasLtCreate, cublasLtDestroy);
      const void* bias_data = bias ? bias.data() : nullptr;
      void* before_data = before_gelu ? before_gelu.data() : nullptr;
      const Product& product =
          products_.try_emplace(problem, library_.get(), problem, bias_data, before_data)
              .first->second;
      product.point_at(bias_data, before_data);
      const auto workspace =
          q.empty<std::uint8_t>({product.choice.workspaceSize}, "cuBLAS workspace");
      const float one = 1;
      const float keep = store == Store::add ? 1 : 0;
      check(cublasLtMatmul(library_.get(), product.operation.get(), &one, right.matrix.data(),
                           product.right.get(), left.matrix.data(), product.left.get(), &keep,
                           result.data(), product.result.get(), result.data(), product.result.get(),
                           &product.choice.algo, workspace.size() > 0 ? workspace.data() : nullptr,
                           workspace.bytes(), stream));
    });
  }

 private:
  Owned<cublasLtHandle_t> library_{nullptr, cublasLtDestroy};
  std::map<Problem, Product> products_;
};

Linear::Linear() : products_{std::make_unique<Products>()} {}
Linear::~Linear() = default;

Halves Linear::forward(sg::Queue& q, const Halves& in, const Halves& weight, const Halves& bias,
                       Sweep sweep) {
  if (hopper::takes(q, in.shape()[0], weight.shape()[0], in.shape()[1]))
    return hopper::forward(q, in, weight, bias, sweep);
  auto out = q.empty<Bf16>({in.shape()[0], weight.shape()[0]}, "product");
  products_->multiply(q, out, {in}, {weight, true}, bias, Store::replace);
  return out;
}

Activated Linear::forward_with_gelu(sg::Queue& q, const Halves& in, const Halves& weight,
                                    const Halves& bias) {
  const sg::Shape shape{in.shape()[0], weight.shape()[0]};
  Activated result{q.empty<Bf16>(shape, "gelu"), q.empty<Bf16>(shape, "widened")};
  products_->multiply(q, result.out, {in}, {weight, true}, bias, Store::replace, result.saved);
  return result;
}

Halves Linear::input_grad(sg::Queue& q, const Halves& grad, const Halves& weight, Sweep sweep) {
  if (weight.shape()[0] <= deepest_own_product &&
      hopper::takes(q, grad.shape()[0], weight.shape()[1], grad.shape()[1]))
    return hopper::input_grad(q, grad, weight, sweep);
  auto result = q.empty<Bf16>({grad.shape()[0], weight.shape()[1]}, "input gradient");
  products_->multiply(q, result, {grad}, {weight}, {}, Store::replace);
  return result;
}

void Linear::weight_grad(sg::Queue& q, const WeightGrad& product, Store store) {
  products_->multiply(q, product.result, {product.grad, true}, {product.in}, {}, store);
}

}  // namespace train
