// Operations on whole tensors. All run on the device, can be captured, take their scratch memory
// from the queue, and give the same bits on every run. A destination comes before its source.
#pragma once

#include <initializer_list>

#include "stepgraph/queue.hpp"
#include "stepgraph/random.hpp"

namespace stepgraph {

/// Whether element `i` of a running sum counts input `i` (`inclusive`), or only the inputs before
/// it (`exclusive`).
enum class Scan { inclusive, exclusive };

/// What `sort` returns: two flat tensors of the input's size.
template <class T>
struct Sorted {
  /// The input's elements, in ascending order.
  Tensor<T> values;
  Tensor<std::int32_t> indices;  ///< Where each value was in the input.
};

namespace detail {
enum class Reduction { sum, max, norm, all_finite };
enum class Distribution { uniform, normal };

void iota(Queue& queue, const AnyTensor& to, const void* wide_first, const void* wide_step);
void copy(Queue& queue, const AnyTensor& to, const AnyTensor& from);
void cast(Queue& queue, const AnyTensor& to, const AnyTensor& from);
void draw(Queue& queue, const AnyTensor& to, Random random, Distribution distribution, float shift,
          float scale);
void reduce(Queue& queue, const AnyTensor& to, const AnyTensor& from, Reduction reduction);
void scan(Queue& queue, const AnyTensor& to, const AnyTensor& from, Scan kind);
void sort(Queue& queue, const AnyTensor& values, const Tensor<std::int32_t>& indices,
          const AnyTensor& from);

template <class Result>
Tensor<Result> reduce(Queue& queue, const AnyTensor& from, Reduction reduction, const char* name) {
  auto result = queue.empty<Result>({}, name);
  reduce(queue, result, from, reduction);
  return result;
}
}  // namespace detail

/// Sets every element to `value`, which a graph keeps as it was at the capture.
template <class T>
void fill(Queue& queue, const Tensor<T>& to, detail::Exactly<T> value) {
  detail::fill(queue, to, &value);
}

/// Sets every element from `values`. They travel as kernel arguments, so a graph keeps them as they
/// were at the capture. Throws UsageError unless there are `to.size()` of them.
template <class T>
void assign(Queue& queue, const Tensor<T>& to, std::initializer_list<detail::Exactly<T>> values) {
  detail::assign(queue, to, values.begin(), values.size());
}

/// Sets `to[i] = first + i * step`, over all elements in row-major order.
template <class T>
void iota(Queue& queue, const Tensor<T>& to, Wide<T> first = 0, Wide<T> step = 1) {
  detail::iota(queue, to, &first, &step);
}

/// Copies all elements. The shapes may differ. Throws UsageError if the numbers of elements differ,
/// or if the two are overlapping views of one tensor.
template <class T>
void copy(Queue& queue, const Tensor<T>& to, const Tensor<T>& from) {
  detail::copy(queue, to, from);
}

/// Like `copy`, with conversion: to nearest for floating types, toward zero for integers.
template <class To, class From>
void cast(Queue& queue, const Tensor<To>& to, const Tensor<From>& from) {
  detail::cast(queue, to, from);
}

/// Uniform numbers between `low` and `high`, made in fp32 and rounded to `T`.
template <class T>
void uniform(Queue& queue, const Tensor<T>& to, Random random, float low = 0, float high = 1) {
  static_assert(!std::is_integral_v<T>, "uniform needs a floating type");
  detail::draw(queue, to, random, detail::Distribution::uniform, low, high - low);
}

/// Normal numbers with that mean and standard deviation, made in fp32 and rounded to `T`.
template <class T>
void normal(Queue& queue, const Tensor<T>& to, Random random, float mean = 0, float deviation = 1) {
  static_assert(!std::is_integral_v<T>, "normal needs a floating type");
  detail::draw(queue, to, random, detail::Distribution::normal, mean, deviation);
}

/// The sum of all elements, as a new scalar tensor from `queue`. It is 0 if there are none.
template <class T>
Tensor<Wide<T>> sum(Queue& queue, const Tensor<T>& from) {
  return detail::reduce<Wide<T>>(queue, from, detail::Reduction::sum, "sum");
}

/// The largest element, as a new scalar tensor, or NaN if any element is. Throws UsageError for a
/// tensor with no elements.
template <class T>
Tensor<Wide<T>> max(Queue& queue, const Tensor<T>& from) {
  return detail::reduce<Wide<T>>(queue, from, detail::Reduction::max, "max");
}

/// The Euclidean norm of all elements, as a new scalar tensor.
template <class T>
Tensor<float> norm(Queue& queue, const Tensor<T>& from) {
  return detail::reduce<float>(queue, from, detail::Reduction::norm, "norm");
}

/// A new scalar tensor: 1 if no element is infinite or NaN, otherwise 0. It suits `Frame::run_if`.
template <class T>
Tensor<std::int32_t> all_finite(Queue& queue, const Tensor<T>& from) {
  return detail::reduce<std::int32_t>(queue, from, detail::Reduction::all_finite, "all finite");
}

/// Running sums over all elements, in row-major order, as a new tensor of the same shape.
template <class T>
Tensor<Wide<T>> scan(Queue& queue, const Tensor<T>& from, Scan kind = Scan::inclusive) {
  auto result = queue.empty<Wide<T>>(from.shape(), "scan");
  detail::scan(queue, result, from, kind);
  return result;
}

/// A stable ascending sort of all elements, of which there are fewer than 2^31.
template <class T>
Sorted<T> sort(Queue& queue, const Tensor<T>& from) {
  Sorted<T> result{queue.empty<T>({from.size()}, "sorted values"),
                   queue.empty<std::int32_t>({from.size()}, "sorted indices")};
  detail::sort(queue, result.values, result.indices, from);
  return result;
}

}  // namespace stepgraph
