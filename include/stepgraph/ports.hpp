// Input, Value and Output: data that crosses between the host and a step at every iteration.
//
// Each has one fixed device address, which is only to be had inside a step's body: that is how a
// step knows what it reads and writes. The host side throws inside a body, and works on any thread.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "stepgraph/context.hpp"

namespace stepgraph {

/// A port's name and depth. It converts from a name, as in `Input<float> x{gpu, {8}, "x"}`.
struct PortOptions {
  PortOptions() = default;
  /// From a name and, if wanted, a depth: `{"tokens", 4}`.
  PortOptions(const char* port_name, int ring_depth = 0) : name{port_name}, depth{ring_depth} {}
  PortOptions(std::string port_name, int ring_depth = 0)
      : name{std::move(port_name)}, depth{ring_depth} {}

  /// In messages and snapshots. It may be empty.
  std::string name;
  /// How many iterations the host may run ahead of this port, up to 64. Each takes a pinned copy of
  /// the port's data. 0 chooses by size.
  int depth = 0;
};

namespace detail {

class Inbound;
class Outbound;

struct ElementType {
  std::size_t bytes;
  DType dtype;  ///< `byte` for a type that no tensor holds.

  template <class T>
  static constexpr ElementType of() {
    if constexpr (is_tensor_element<T>) {
      return {sizeof(T), dtype_of<T>()};
    } else {
      return {sizeof(T), DType::byte};
    }
  }
};

/// What all ports have in common, with no element type.
class PortBase : public Port {
 public:
  /// Fixed when the port is made. A Value and an Output of one value have the scalar shape.
  const Shape& shape() const noexcept { return shape_; }
  /// The number of elements that cross in one iteration.
  std::int64_t size() const noexcept { return shape_.size(); }

 protected:
  friend class stepgraph::Operand;
  friend class stepgraph::Queue;

  template <class T>
  Tensor<T> typed() const {
    return bytes_.view_as<T>().reshape(shape_);
  }

  Tensor<std::uint8_t> bytes_;
  Shape shape_;
};

class InboundPort : public PortBase {
 protected:
  InboundPort(Context& context, const Shape& shape, ElementType element, const PortOptions& options,
              bool persists);
  /// With a null `padding`, `count` must be the whole size.
  void write(const void* elements, std::size_t count, const void* padding);
  void write_row(std::int64_t row, const void* elements, std::size_t count);
  void keep();

 private:
  std::shared_ptr<Inbound> ring_;
};

class OutboundPort : public PortBase {
 protected:
  struct Records {
    std::vector<std::int64_t> iterations;
    std::vector<std::byte> bytes;
  };

  OutboundPort(Context& context, const Shape& shape, ElementType element,
               const PortOptions& options);
  Records take(bool wait);
  Records await_newest();

 private:
  std::shared_ptr<Outbound> ring_;
};

}  // namespace detail

/// Host data that is new at every iteration, such as a batch. Once a step has read an Input, each
/// of its runs throws unless the Input was set again, or kept, since any step last read it.
template <class T>
class Input : public detail::InboundPort {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  /// Takes its device memory from `context`, and serves any Step of that Context.
  Input(Context& context, const Shape& shape, const PortOptions& options = {})
      : InboundPort{context, shape, detail::ElementType::of<T>(), options, false} {}

  /// Copies exactly `size()` elements for the next run, or throws UsageError. They are free to
  /// change on return, and the last call before a run wins. It waits only if the host is as far
  /// ahead as the port's depth allows.
  void set(const T* elements, std::size_t count) { write(elements, count, nullptr); }
  void set(std::initializer_list<T> elements) { set(elements.begin(), elements.size()); }
  template <class Range>
  void set(const Range& elements) {
    set(std::data(elements), std::size(elements));
  }

  /// Like `set`, for at most `size()` elements. The rest become `padding`.
  template <class Range>
  void set_padded(const Range& elements, const T& padding = T{}) {
    write(static_cast<const T*>(std::data(elements)), std::size(elements), &padding);
  }

  /// Sets one row of the first axis, such as a micro-batch. A run needs all the rows.
  template <class Range>
  void set_row(std::int64_t row, const Range& elements) {
    write_row(row, static_cast<const T*>(std::data(elements)), std::size(elements));
  }

  /// Lets the next run read what is on the device again. Throws UsageError if it was never set.
  using InboundPort::keep;

  /// The fixed device address, as a pointer from `data` or as a view from `tensor`. Using either
  /// outside a body throws UsageError. `Queue::launch` also takes the port itself.
  T* data() const { return static_cast<T*>(bytes_.AnyTensor::data()); }
  Tensor<T> tensor() const { return typed<T>(); }
};

/// A host scalar or plain struct that changes, such as a learning rate. It persists until it is
/// set again. A step that reads one that was never set throws.
template <class T>
class Value : public detail::InboundPort {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  /// Takes its device memory from `context`, and serves any Step of that Context.
  explicit Value(Context& context, const PortOptions& options = {})
      : InboundPort{context, {}, detail::ElementType::of<T>(), options, true} {}

  /// Copies `value` for the next run and those after it. Iterations that are already queued keep
  /// the value that they were given.
  void set(const T& value) { write(&value, 1, nullptr); }

  /// The fixed device address. Throws UsageError outside a body. Inside a `Queue::call`, taking it
  /// declares a read.
  const T* data() const { return static_cast<const T*>(bytes_.AnyTensor::data()); }
  /// For views and operations. The step must not write to it.
  Tensor<T> tensor() const { return typed<T>(); }
};

/// A result that goes to the host once for each iteration whose body used it, with its last value.
/// `Output<float>` carries one value, and `Output<float[]>` a tensor of them.
template <class T>
class Output : public detail::OutboundPort {
 public:
  /// `float` for both `Output<float>` and `Output<float[]>`.
  using Element = std::remove_extent_t<T>;
  static_assert(std::is_trivially_copyable_v<Element>);

  /// What one iteration sent.
  struct Result {
    /// The iteration that wrote it, as its own Step counts them, from 0.
    std::int64_t iteration;
    /// One element, or for `Output<T[]>` a vector of them all in row-major order.
    std::conditional_t<std::is_array_v<T>, std::vector<Element>, Element> value;
  };

  /// Takes its device memory from `context`, and serves any Step of that Context. `Output<T[]>`
  /// needs a shape, and `Output<T>` takes none.
  explicit Output(Context& context, const PortOptions& options = {})
      : OutboundPort{context, {}, detail::ElementType::of<Element>(), options} {
    static_assert(!std::is_array_v<T>, "an Output<T[]> needs a shape");
  }
  template <class U = T, std::enable_if_t<std::is_array_v<U>, int> = 0>
  Output(Context& context, const Shape& shape, const PortOptions& options = {})
      : OutboundPort{context, shape, detail::ElementType::of<Element>(), options} {}

  /// Removes and returns the results that have arrived, oldest first. Never waits. Results that are
  /// not drained gather in host memory, and none is dropped.
  std::vector<Result> drain() { return decode(take(false)); }
  /// Waits for every result that is on its way, then drains.
  std::vector<Result> flush() { return decode(take(true)); }
  /// Waits for the newest result, and leaves it to be drained. Throws if there never was one.
  Result latest() { return std::move(decode(await_newest()).front()); }

  /// The fixed device address, as a pointer from `data` or as a view from `tensor`. Using either
  /// makes this iteration send a result, and outside a body throws UsageError.
  Element* data() const { return static_cast<Element*>(bytes_.AnyTensor::data()); }
  Tensor<Element> tensor() const { return typed<Element>(); }

 private:
  std::vector<Result> decode(const Records& records) const {
    const auto count = static_cast<std::size_t>(size());
    std::vector<Result> results(records.iterations.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i].iteration = records.iterations[i];
      void* to = &results[i].value;
      if constexpr (std::is_array_v<T>) {
        results[i].value.resize(count);
        to = results[i].value.data();
      }
      std::memcpy(to, &records.bytes[i * count * sizeof(Element)], count * sizeof(Element));
    }
    return results;
  }
};

}  // namespace stepgraph
