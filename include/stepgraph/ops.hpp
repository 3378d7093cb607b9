// Operations on whole tensors. All run on the device, can be captured, take their scratch memory
// from the queue, and give the same bits on every run. A destination comes before its source.
#pragma once

#include <initializer_list>

#include "stepgraph/queue.hpp"
#include "stepgraph/random.hpp"

namespace stepgraph {

enum class Scan { inclusive, exclusive };

template <class T>
struct Sorted {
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

template <class T>
void fill(Queue& queue, const Tensor<T>& to, detail::Exactly<T> value) {
  detail::fill(queue, to, &value);
}

/// Sets every element from `values`, which travel as kernel arguments.
template <class T>
void assign(Queue& queue, const Tensor<T>& to, std::initializer_list<detail::Exactly<T>> values) {
  detail::assign(queue, to, values.begin(), values.size());
}

/// `to[i] = first + i * step`.
template <class T>
void iota(Queue& queue, const Tensor<T>& to, Wide<T> first = 0, Wide<T> step = 1) {
  detail::iota(queue, to, &first, &step);
}

/// The tensors have the same number of elements, and do not overlap.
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

template <class T>
void normal(Queue& queue, const Tensor<T>& to, Random random, float mean = 0, float deviation = 1) {
  static_assert(!std::is_integral_v<T>, "normal needs a floating type");
  detail::draw(queue, to, random, detail::Distribution::normal, mean, deviation);
}

template <class T>
Tensor<Wide<T>> sum(Queue& queue, const Tensor<T>& from) {
  return detail::reduce<Wide<T>>(queue, from, detail::Reduction::sum, "sum");
}

/// NaN if any element is. Throws for a tensor with no elements.
template <class T>
Tensor<Wide<T>> max(Queue& queue, const Tensor<T>& from) {
  return detail::reduce<Wide<T>>(queue, from, detail::Reduction::max, "max");
}

/// The Euclidean norm.
template <class T>
Tensor<float> norm(Queue& queue, const Tensor<T>& from) {
  return detail::reduce<float>(queue, from, detail::Reduction::norm, "norm");
}

/// 1 if no element is infinite or NaN, otherwise 0.
template <class T>
Tensor<std::int32_t> all_finite(Queue& queue, const Tensor<T>& from) {
  return detail::reduce<std::int32_t>(queue, from, detail::Reduction::all_finite, "all finite");
}

/// Running sums over all elements, in row-major order.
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
