// The device, stream and memory that steps run on.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stepgraph/memory.hpp"
#include "stepgraph/queue.hpp"

namespace stepgraph {

namespace detail {
class Exchange;
}  // namespace detail

/// The unit of deadlines. Any `std::chrono` duration converts to it.
using Seconds = std::chrono::duration<double>;

/// How a Context is set up. None of it can be changed later.
struct ContextOptions {
  /// The GPU, as `cudaSetDevice` numbers them.
  int device = 0;
  /// A stream of that device to borrow, which must outlive all that is made from the Context.
  /// Without one, the Context makes its own.
  std::optional<cudaStream_t> stream;
  /// Allocator settings, to use in place of `STEPGRAPH_ALLOC_CONF`. See docs/memory.md.
  std::optional<std::string> allocator;
  /// A wait throws DeadlineError when no iteration has ended for this long. By default, never. It
  /// must be more than 0.
  std::optional<Seconds> deadline;
};

/// A device, a stream and a pool of memory. The tensors that it makes are lasting: they keep their
/// address and contents from one iteration to the next. Tensors, ports and steps may outlive it.
/// Any thread may call it, and calls take turns. Apart from queueing work, `memory()` and `tags()`,
/// its functions throw UsageError inside a step's body.
class Context final : public Queue {
 public:
  /// Opens a GPU, and leaves the thread's current device as it was. Throws UsageError for a wrong
  /// option or allocator setting.
  explicit Context(int device = 0);
  explicit Context(const ContextOptions& options);
  Context(Context&&) noexcept = default;
  Context& operator=(Context&&) noexcept = default;
  ~Context() override;

  /// Waits for all work of this Context.
  void synchronize();

  /// Copies a contiguous host range into a tensor of the same size, and waits.
  template <class T, class Range>
  void upload(const Tensor<T>& to, const Range& from) {
    const T* elements = std::data(from);
    upload_bytes(to, elements, std::size(from));
  }

  /// Waits for earlier work, and returns a tensor's elements.
  template <class T>
  std::vector<T> download(const Tensor<T>& from) {
    std::vector<T> elements(static_cast<std::size_t>(from.size()));
    download_bytes(elements.data(), from);
    return elements;
  }

  /// A view of memory that the caller allocated, which `Step::verify()` from now on saves, compares
  /// and restores as it does a lasting tensor. Unregister it before it is freed.
  template <class T>
  Tensor<T> register_memory(T* memory, const Shape& shape, std::string name) {
    auto tensor = view(memory, shape, std::move(name));
    register_view(tensor);
    return tensor;
  }
  /// Says that a step writes this memory before it reads it, so that `Step::verify()` neither saves
  /// nor compares it. It may be the caller's own, or lie in a lasting tensor, which the mark goes
  /// with. Unregister the caller's own before it is freed.
  void register_scratch(const void* memory, std::size_t bytes);
  /// Undoes `register_memory` or `register_scratch`, given the same address. Throws UsageError if
  /// neither was called for it.
  void unregister_memory(const void* memory);

  /// The pool's figures at this moment. It does not wait for the device.
  MemoryStats memory() const;
  /// Waits for the device, then gives back every page that no tensor and no graph needs.
  void release_unused();

  /// Every tag that can be paused, `temporaries_tag` included.
  std::vector<std::string> tags() const;
  /// Waits for the device, then gives a tag's memory back to the driver. Addresses stay reserved,
  /// so graphs stay valid, but a step that uses the tag throws until it is resumed. Pausing a
  /// paused tag does nothing. A tag that another device or process can reach throws UsageError.
  void pause(const std::string& tag, Contents contents = Contents::keep);
  /// Maps a paused tag again. After OutOfMemory the tag is still paused, with its contents.
  void resume(const std::string& tag);
  /// Says that a tensor whose contents were dropped is written before it is next read. Until it is
  /// rewritten or declared so, a step that uses it throws. Resume its tag first.
  void declare_rewritten(const AnyTensor& tensor);

  /// From now on, keeps the pool's events with their stacks, for snapshots.
  void record_history(const HistoryOptions& options = {});
  /// Writes `{base}_{rank}{ext}` for `path`, atomically, in the pickle format of PyTorch's memory
  /// viewer. Returns that name, or an empty one if the history's rank list leaves this rank out.
  std::string write_snapshot(const std::string& path);

 private:
  friend struct ContextInternals;

  explicit Context(std::shared_ptr<detail::Device> device);

  AnyTensor allocate(DType dtype, const Shape& shape, const Label& label) override;
  void lock() override;
  void unlock() noexcept override;
  void upload_bytes(const AnyTensor& to, const void* from, std::size_t count);
  void download_bytes(void* to, const AnyTensor& from);
  void register_view(const AnyTensor& tensor);

  std::shared_ptr<detail::Device> state_;
  std::shared_ptr<detail::Exchange> exchange_;
};

}  // namespace stepgraph
