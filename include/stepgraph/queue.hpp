// A stream and an allocator: all that tensor code needs, inside a step or outside.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <initializer_list>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "stepgraph/arguments.hpp"
#include "stepgraph/operand.hpp"
#include "stepgraph/source.hpp"
#include "stepgraph/tensor.hpp"

namespace stepgraph {

class Queue;

/// A tensor's name in messages and snapshots, and the tag under which lasting memory is paused.
struct Label {
  Label() = default;
  /// From a name alone, as `"weights"`, or with a tag, as `{"weights", "model"}`.
  Label(const char* tensor_name) : name{tensor_name} {}
  Label(std::string tensor_name, std::string memory_tag = {})
      : name{std::move(tensor_name)}, tag{std::move(memory_tag)} {}

  /// It may be empty, and need not be unique.
  std::string name;
  /// Empty means `default_tag`. A temporary cannot have one, and no label may have
  /// `temporaries_tag`: the allocation throws UsageError.
  std::string tag;
};

/// A launch's dynamic shared memory. Pass it to `Queue::launch` after the block's size.
struct SharedBytes {
  /// For each block, as in the third argument of `<<<>>>`.
  std::size_t bytes;
};

namespace detail {
class BodyRun;
class Device;

/// What a thread is doing for the library.
struct ThreadWork {
  BodyRun* body = nullptr;
  Device* device = nullptr;
  /// The addresses that it takes are only used in the order of the body's own streams.
  bool is_ordered = false;
};

void fill(Queue& queue, const AnyTensor& to, const void* element);
void assign(Queue& queue, const AnyTensor& to, const void* elements, std::size_t count);
}  // namespace detail

/// A stream to put work on, and an allocator of tensors. A Context, a Frame and a Fork are all
/// queues, so code that takes a `Queue&` runs on any of them.
class Queue {
 public:
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  /// The GPU that its work runs on, as `cudaSetDevice` numbers them.
  int device() const noexcept { return device_; }
  /// For existing CUDA code. Work on it is ordered with all other work of this queue. A Step that
  /// reorders cannot tell what that work uses, and so moves nothing across it; `call` avoids that.
  cudaStream_t stream() const {
    require_open();
    return stream_;
  }

  /// An uninitialised tensor: lasting from a Context, temporary from a Frame or a Fork. Throws
  /// OutOfMemory if the pool cannot hold it. Inside a body, a Context throws UsageError.
  template <class T>
  Tensor<T> empty(const Shape& shape, const Label& label = {}) {
    return Tensor<T>{empty(dtype_of<T>(), shape, label)};
  }
  AnyTensor empty(DType dtype, const Shape& shape, const Label& label = {});

  /// Like `empty`, and queues a kernel that sets every element to `value`.
  template <class T>
  Tensor<T> full(const Shape& shape, detail::Exactly<T> value, const Label& label = {}) {
    auto tensor = empty<T>(shape, label);
    detail::fill(*this, tensor, &value);
    return tensor;
  }

  /// Like `full`, with zeros.
  template <class T>
  Tensor<T> zeros(const Shape& shape, const Label& label = {}) {
    return full<T>(shape, T{}, label);
  }

  /// A flat tensor of a few values. They travel as kernel arguments, so a graph keeps them.
  template <class T>
  Tensor<T> constant(std::initializer_list<T> values, const Label& label = {}) {
    auto tensor = empty<T>({values.size()}, label);
    detail::assign(*this, tensor, values.begin(), values.size());
    return tensor;
  }

  /// A view of device memory that the caller allocated. It must outlive every graph that uses the
  /// view; an `owner` is kept alive for that long, and until the queued work that uses it has
  /// ended. Managed and pinned memory will do too. Throws UsageError for pageable memory, another
  /// GPU's, or an address that is not aligned for the element type.
  template <class T>
  Tensor<T> view(T* memory, const Shape& shape, std::string name = {},
                 std::shared_ptr<void> owner = {}) {
    return Tensor<T>{view(memory, dtype_of<T>(), shape, std::move(name), std::move(owner))};
  }
  AnyTensor view(void* memory, DType dtype, const Shape& shape, std::string name = {},
                 std::shared_ptr<void> owner = {});

  /// Launches a kernel. A Tensor, Input, Value or Output is passed as a pointer to its elements,
  /// and an empty tensor as null. Any other argument converts to its parameter's type.
  /// A pointer to const declares a read of the tensor, and any other pointer a write.
  /// `grid` is a `dim3`, or anything that makes one.
  template <class... Params, class... Args>
  void launch(void (*kernel)(Params...), detail::Grid grid, dim3 block, const Args&... args) {
    launch(kernel, grid, block, SharedBytes{0}, args...);
  }

  template <class... Params, class... Args>
  void launch(void (*kernel)(Params...), detail::Grid grid, dim3 block, SharedBytes shared,
              const Args&... args) {
    constexpr bool starts_early = detail::starts_early<Params...>;
    if constexpr (starts_early && sizeof...(Params) == sizeof...(Args) + 1) {
      launch(kernel, grid, block, shared, EarlyStart{}, args...);
    } else {
      static_assert(sizeof...(Params) == sizeof...(Args), "wrong number of kernel arguments");
      const Call scope{
          *this,
          (is_declared<Args> && ...) ? detail::Operation::launch : detail::Operation::undeclared,
          grid.source};
      std::tuple<Params...> values{argument<Params>(args)...};
      auto addresses = std::apply(
          [](auto&... value) {
            return std::array<void*, sizeof...(Params)>{static_cast<void*>(&value)...};
          },
          values);
      launch_kernel(reinterpret_cast<const void*>(kernel), grid.blocks, block, shared,
                    addresses.data(), starts_early);
    }
  }

  /// Runs `work(stream)`, such as a cuBLAS call, that reads and writes the memory listed and
  /// leaves nothing running on another stream. List its workspace too. Each list is in braces, or
  /// is a container such as `std::vector<Operand>`, and holds tensors, ports and ByteRanges.
  template <class Work, class Reads = std::initializer_list<Operand>,
            class Writes = std::initializer_list<Operand>>
  void call(const Reads& reads, const Writes& writes, Work&& work,
            detail::Source source = detail::Source::here()) {
    call_as(detail::Operation::call, reads, writes, std::forward<Work>(work), source);
  }

 protected:
  Queue(int device, cudaStream_t stream) : device_{device}, stream_{stream} {}
  /// `body` is null for a Context.
  Queue(detail::Device& home, detail::BodyRun* body, cudaStream_t stream);
  Queue(Queue&&) noexcept = default;
  Queue& operator=(Queue&&) noexcept = default;

  void set_stream(cudaStream_t stream) noexcept { stream_ = stream; }
  detail::BodyRun& body() const noexcept { return *body_; }

  /// Makes the queue's device current, and keeps other threads' work out, for one operation.
  class Call {
   public:
    explicit Call(Queue& queue, detail::Operation kind = detail::Operation::undeclared,
                  detail::Source source = {});
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

   private:
    Queue& queue_;
    bool switched_device_ = false;
    detail::ThreadWork outer_;
  };

  virtual AnyTensor allocate(DType dtype, const Shape& shape, const Label& label) = 0;
  /// Throws if the queue can no longer take work.
  virtual void require_open() const {}
  virtual void lock() {}
  virtual void unlock() noexcept {}

 private:
  friend struct QueueInternals;

  template <class Reads, class Writes, class Work>
  void call_as(detail::Operation kind, const Reads& reads, const Writes& writes, Work&& work,
               detail::Source source = {}) {
    const Call scope{*this, kind, source};
    for (const auto& read : reads) declare(read, detail::Access::read);
    for (const auto& written : writes) declare(written, detail::Access::write);
    std::forward<Work>(work)(stream_);
  }

  template <class Arg>
  static constexpr bool is_memory =
      std::is_base_of_v<detail::Port, Arg> || std::is_base_of_v<AnyTensor, Arg>;
  template <class Arg>
  static constexpr bool is_declared = is_memory<Arg> || detail::is_plain_argument<Arg>;

  template <class Param, class Arg>
  static Param argument(const Arg& arg) {
    if constexpr (is_memory<Arg>) {
      using Pointer = decltype(arg.data());
      static_assert(std::is_pointer_v<Param>,
                    "a Tensor, Input, Value or Output reaches a kernel as a pointer");
      static_assert(std::is_convertible_v<Pointer, Param>,
                    "wrong pointer type; a Value needs a pointer to const");
      constexpr bool reads = std::is_const_v<std::remove_pointer_t<Param>>;
      constexpr auto access = reads ? detail::Access::read : detail::Access::write;
      if constexpr (std::is_base_of_v<detail::Port, Arg>) {
        return static_cast<Pointer>(arg.bytes_.address(access));
      } else {
        return arg ? static_cast<Pointer>(arg.address(access)) : nullptr;
      }
    } else {
      return arg;
    }
  }

  void launch_kernel(const void* kernel, dim3 grid, dim3 block, SharedBytes shared,
                     void** arguments, bool starts_early);
  static void declare(const Operand& operand, detail::Access access);

  int device_;
  cudaStream_t stream_;
  detail::Device* home_ = nullptr;
  detail::BodyRun* body_ = nullptr;
};

}  // namespace stepgraph
