// CUPTI, found and loaded at run time.
#pragma once

#include <cupti.h>

#include <string>

namespace stepgraph::record {

struct Cupti {
  decltype(&cuptiSubscribe) subscribe = nullptr;
  decltype(&cuptiUnsubscribe) unsubscribe = nullptr;
  decltype(&cuptiEnableCallback) enable_callback = nullptr;
  decltype(&cuptiGetCallbackName) callback_name = nullptr;
  decltype(&cuptiGetResultString) result_string = nullptr;
  CUptiResult (*finalize)() = nullptr;

  /// Empty on success; else what was looked for, and where.
  std::string failure;
};

/// The CUPTI that the program has loaded, else the one for its CUDA major version. The search is
/// made once, and the library is never unloaded.
const Cupti& cupti();

}  // namespace stepgraph::record
