// Receives NVTX ranges, because NVTX_INJECTION64_PATH names this library. Unlike CUPTI's own NVTX
// support, this works before CUDA starts and needs no CUPTI path when the program is launched.
#define NVTX_NO_IMPL
#include <fnmatch.h>
#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "../ring.hpp"
#include "injection.hpp"
#include "thread_stack.hpp"

namespace stepgraph::check {
namespace {

using trace::Event;
using trace::Kind;

struct OpenRange {
  nvtxDomainHandle_t domain;
  std::uint64_t id;
  std::uint32_t allowed_before;
};

/// Null again once the thread's objects are destroyed, after which a range may still be pushed.
thread_local std::vector<OpenRange>* open_ranges = nullptr;

std::vector<OpenRange>& ranges() {
  struct Owner {
    ~Owner() { delete std::exchange(open_ranges, nullptr); }
  };
  static thread_local const Owner owner;
  if (!open_ranges) open_ranges = new std::vector<OpenRange>;
  return *open_ranges;
}

std::string text_of(const char* text) { return text ? std::string{text, strnlen(text, 1000)} : ""; }

std::string text_of(const wchar_t* text) {
  std::string narrow;
  for (; text && *text && narrow.size() < 1000; ++text) {
    narrow += *text < 0x80 ? static_cast<char>(*text) : '?';
  }
  return narrow;
}

std::string text_of(const nvtxEventAttributes_t* attributes) {
  switch (attributes ? attributes->messageType : NVTX_MESSAGE_UNKNOWN) {
    case NVTX_MESSAGE_TYPE_ASCII: return text_of(attributes->message.ascii);
    case NVTX_MESSAGE_TYPE_UNICODE: return text_of(attributes->message.unicode);
    case NVTX_MESSAGE_TYPE_REGISTERED:
      return text_of(reinterpret_cast<const char*>(attributes->message.registered));
    default: return {};
  }
}

/// The handle of a domain or a registered string is the address of a lasting copy of its text.
template <class Handle, class Text>
Handle intern(Text text) {
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string>;
  const std::lock_guard lock{mutex};
  return reinterpret_cast<Handle>(const_cast<char*>(texts->insert(text_of(text)).first->c_str()));
}

void add(Kind kind, std::uint64_t id, std::string name) {
  Event event;
  event.kind = kind;
  event.handle = id;
  event.text = std::move(name);
  const bool with_stack = trace::ends_communicator(event);
  add_event(std::move(event), with_stack);
}

std::uint64_t begin(const std::string& name) {
  static std::atomic<std::uint64_t> last_id = 0;
  const std::uint64_t id = ++last_id;
  const char* glob = std::getenv(step_variable);
  const bool is_step = glob && fnmatch(glob, name.c_str(), 0) == 0 && recorder();
  if (is_step) recorder()->settle_host_writes();
  add(Kind::range_begin, id, name);
  if (is_step) clear_unused_stack(Depth::deep);
  return id;
}

template <class Text>
nvtxRangeId_t start_in(nvtxDomainHandle_t, Text text) {
  return begin(text_of(text));
}

void end_in(nvtxDomainHandle_t, nvtxRangeId_t id) { add(Kind::range_end, id, {}); }

template <class Text>
int push_in(nvtxDomainHandle_t domain, Text text) {
  const std::string name = text_of(text);
  std::uint32_t& allowed = record::thread_scope().allowed;
  ranges().push_back({domain, begin(name), allowed});
  if (name.starts_with(record::allow_range_prefix)) {
    const auto rule = rules::parse_rule(name.substr(record::allow_range_prefix.size()));
    if (rule) allowed |= rules::bit(*rule);
  }
  return static_cast<int>(ranges().size()) - 1;
}

int pop_in(nvtxDomainHandle_t domain) {
  std::vector<OpenRange>& open = ranges();
  for (auto range = open.rbegin(); range != open.rend(); ++range) {
    if (range->domain != domain) continue;
    end_in(domain, range->id);
    record::thread_scope().allowed = range->allowed_before;
    open.erase(std::prev(range.base()));
    return static_cast<int>(open.size());
  }
  return -1;
}

template <class Text>
nvtxRangeId_t start(Text text) {
  return start_in(nullptr, text);
}
void end(nvtxRangeId_t id) { end_in(nullptr, id); }
template <class Text>
int push(Text text) {
  return push_in(nullptr, text);
}
int pop() { return pop_in(nullptr); }
template <class Text>
nvtxStringHandle_t register_string(nvtxDomainHandle_t, Text text) {
  return intern<nvtxStringHandle_t>(text);
}

struct Table {
  Table(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (!callbacks.GetModuleFunctionTable(module, &slots, &size)) size = 0;
  }
  void set(unsigned id, auto* function) const {
    if (id < size && slots[id]) *slots[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

  NvtxFunctionTable slots = nullptr;
  unsigned size = 0;
};

void install(const NvtxExportTableCallbacks& callbacks) {
  using Attributes = const nvtxEventAttributes_t*;
  const Table core{callbacks, NVTX_CB_MODULE_CORE};
  core.set(NVTX_CBID_CORE_RangeStartA, &start<const char*>);
  core.set(NVTX_CBID_CORE_RangeStartW, &start<const wchar_t*>);
  core.set(NVTX_CBID_CORE_RangeStartEx, &start<Attributes>);
  core.set(NVTX_CBID_CORE_RangeEnd, &end);
  core.set(NVTX_CBID_CORE_RangePushA, &push<const char*>);
  core.set(NVTX_CBID_CORE_RangePushW, &push<const wchar_t*>);
  core.set(NVTX_CBID_CORE_RangePushEx, &push<Attributes>);
  core.set(NVTX_CBID_CORE_RangePop, &pop);
  const Table domains{callbacks, NVTX_CB_MODULE_CORE2};
  domains.set(NVTX_CBID_CORE2_DomainRangeStartEx, &start_in<Attributes>);
  domains.set(NVTX_CBID_CORE2_DomainRangeEnd, &end_in);
  domains.set(NVTX_CBID_CORE2_DomainRangePushEx, &push_in<Attributes>);
  domains.set(NVTX_CBID_CORE2_DomainRangePop, &pop_in);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringA, &register_string<const char*>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringW, &register_string<const wchar_t*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateA, &intern<nvtxDomainHandle_t, const char*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateW, &intern<nvtxDomainHandle_t, const wchar_t*>);
}

}  // namespace
}  // namespace stepgraph::check

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks this name up.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  if (callbacks) stepgraph::check::install(*callbacks);
  return callbacks ? 1 : 0;
}
