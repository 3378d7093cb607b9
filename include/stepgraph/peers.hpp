// Memory that the kernels of other devices and other processes reach. See docs/peers.md.
//
// A tag that is opened, or holds a shareable or an imported tensor, refuses a pause. These
// functions throw inside a step's body.
#pragma once

#include <string>

#include "stepgraph/context.hpp"

namespace stepgraph {

/// Lets kernels on another `device` of this process use a tag's lasting tensors, present and
/// future, at the same addresses. It cannot be undone. Throws UsageError if that device has no peer
/// access.
void open_to_device(Context& context, const std::string& tag, int device);

/// A lasting tensor of zeros that can be exported. It takes whole pages, usually of 2 MiB.
AnyTensor shareable_zeros(Context& context, DType dtype, const Shape& shape,
                          const Label& label = {});

template <class T>
Tensor<T> shareable_zeros(Context& context, const Shape& shape, const Label& label = {}) {
  return Tensor<T>{shareable_zeros(context, dtype_of<T>(), shape, label)};
}

/// Waits for the Context's work, and returns a handle to one of its shareable tensors, or to a view
/// of one. The handle is a short printable text, which can be imported until the tensor is freed.
/// Whoever has it can read and write all of the tensor's pages.
std::string export_tensor(Context& context, const AnyTensor& tensor);

/// The tensor that a process of this machine has exported, with its type and shape. It stays valid
/// when the exporter frees it or ends. A Context that already has this memory gets it at the same
/// address, with the label that it had. Throws UsageError for a text that is no handle, and Error
/// if the tensor is gone.
AnyTensor import_tensor(Context& context, const std::string& handle, const Label& label = {});

/// The same, typed. It also throws UsageError unless the tensor holds elements of `T`.
template <class T>
Tensor<T> import_tensor(Context& context, const std::string& handle, const Label& label = {}) {
  return Tensor<T>{import_tensor(context, handle, label)};
}

}  // namespace stepgraph
