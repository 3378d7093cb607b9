#include "stepgraph/peers.hpp"

#include <fmt/format.h>

#include <cstring>

#include "memory/peer_storage.hpp"
#include "stepgraph/error.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {
namespace {

using detail::PeerStorage;

/// What an importer learns with the descriptor. A change needs a new number in `handle_prefix`.
struct ExportedView {
  std::uint64_t identity;
  std::uint64_t mapped_bytes;
  std::uint64_t storage_bytes;
  std::uint64_t offset;
  std::int32_t dtype;
  std::int32_t rank;
  std::int64_t extents[Shape::max_rank];

  static ExportedView of(const AnyTensor& tensor, const PeerStorage& storage) {
    ExportedView view{.identity = storage.identity(),
                      .mapped_bytes = storage.pages().range().bytes(),
                      .storage_bytes = storage.bytes(),
                      .offset = TensorInternals::part(tensor).begin,
                      .dtype = static_cast<std::int32_t>(tensor.dtype()),
                      .rank = tensor.shape().rank(),
                      .extents = {}};
    for (int axis = 0; axis < view.rank; ++axis) view.extents[axis] = tensor.shape()[axis];
    return view;
  }

  Shape shape() const {
    const auto [a, b, c, d, e, f] = extents;
    const Shape by_rank[] = {
        {}, {a}, {a, b}, {a, b, c}, {a, b, c, d}, {a, b, c, d, e}, {a, b, c, d, e, f}};
    return by_rank[rank];
  }
};

static_assert(std::has_unique_object_representations_v<ExportedView>, "its bytes serve as a key");

}  // namespace

void open_to_device(Context& context, const std::string& tag, int device) {
  detail::Device& home = *ContextInternals::device(context);
  const detail::HostCall scope{home, "open_to_device"};
  if (device != home.ordinal()) {
    const cuda::DeviceGuard guard{device};  // Throws if there is none.
    int has_access = 0;
    cuda::check(cudaDeviceCanAccessPeer(&has_access, device, home.ordinal()),
                "ask for peer access");
    if (has_access == 0) {
      throw UsageError{fmt::format("cannot open tag '{}': GPU {} has no peer access to GPU {}", tag,
                                   device, home.ordinal())};
    }
  }
  home.pool().open(tag, device);
}

AnyTensor shareable_zeros(Context& context, DType dtype, const Shape& shape, const Label& label) {
  const auto& home = ContextInternals::device(context);
  const detail::HostCall scope{*home, "shareable_zeros"};
  const std::size_t bytes = static_cast<std::size_t>(shape.size()) * size_of(dtype);
  const auto storage = std::make_shared<PeerStorage>(home, label.name, bytes);
  storage->allocate(detail::tag_of(label));
  cuda::check(cudaMemsetAsync(storage->pages().addresses.base(), 0, bytes, home->stream()),
              "clear a shareable tensor");
  return TensorInternals::make(storage, dtype, shape);
}

std::string export_tensor(Context& context, const AnyTensor& tensor) {
  detail::Device& home = *ContextInternals::device(context);
  const detail::HostCall scope{home, "export_tensor"};
  const auto refusal = [&](const char* why) {
    return UsageError{
        fmt::format("cannot export {}: {}", TensorInternals::storage(tensor).describe(), why)};
  };
  auto* storage = dynamic_cast<PeerStorage*>(&TensorInternals::storage(tensor));
  if (storage == nullptr) throw refusal("allocate it with shareable_zeros");
  if (storage->pages().is_imported) throw refusal("it is imported; pass on its exporter's handle");
  if (&storage->home() != &home) throw refusal("it belongs to another Context");
  context.synchronize();  // Or a peer's first write could come before the zeros.
  const ExportedView view = ExportedView::of(tensor, *storage);
  return storage->offer({reinterpret_cast<const char*>(&view), sizeof view});
}

AnyTensor import_tensor(Context& context, const std::string& handle, const Label& label) {
  constexpr std::chrono::seconds patience{30};
  const auto& home = ContextInternals::device(context);
  const detail::HostCall scope{*home, "import_tensor"};
  const std::string tag = detail::tag_of(label);
  const ledger::Parcel parcel = ledger::fetch_parcel(handle, patience);
  ExportedView view{};
  if (parcel.description.size() != sizeof view) {
    throw Error{"cannot import a tensor: its exporter uses another release of stepgraph"};
  }
  std::memcpy(&view, parcel.description.data(), sizeof view);
  const auto dtype = static_cast<DType>(view.dtype);

  // A second address for the same memory would hide from a graph that the two overlap.
  std::shared_ptr<PeerStorage> storage = PeerStorage::find(*home, view.identity);
  if (!storage) {
    storage = std::make_shared<PeerStorage>(home, label.name, view.storage_bytes);
    storage->import_from(parcel.descriptor, view.mapped_bytes, view.identity, tag);
    storage->set_dtype(dtype);
  }
  return TensorInternals::view(storage, view.offset, dtype, view.shape());
}

}  // namespace stepgraph
