#include "ledger/snapshot.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "ledger/pickle.hpp"
#include "stepgraph/error.hpp"
#include "stepgraph/memory.hpp"

namespace stepgraph::ledger {
namespace {

std::string label_of(const std::string& name, const std::string& tag) {
  return fmt::format("'{}' ({})", name.empty() ? "unnamed" : name, tag);
}

class Encoder {
 public:
  explicit Encoder(int device) : device_{static_cast<std::uint64_t>(device)} {}

  std::string encode(std::span<const Segment> segments, std::span<const PoolEvent> events) {
    out_.dict([&] {
      word("segments");
      out_.list([&] { std::ranges::for_each(segments, [&](const auto& one) { segment(one); }); });
      word("device_traces");
      out_.list([&] {
        for (std::uint64_t other = 0; other < device_; ++other) out_.list([] {});
        out_.list([&] { std::ranges::for_each(events, [&](const auto& one) { event(one); }); });
      });
    });
    return out_.finish();
  }

 private:
  /// Keys and other repeated strings are written once.
  void word(const std::string& text) {
    const auto [known, is_new] = words_.try_emplace(text);
    if (!is_new) return out_.recall(known->second);
    out_.text(text);
    known->second = out_.remember();
  }
  void entry(const char* key, std::uint64_t value) {
    word(key);
    out_.integer(value);
  }
  void entry(const char* key, const std::string& value) {
    word(key);
    word(value);
  }

  void frame(const std::string& file, std::uint64_t line, const std::string& function) {
    out_.dict([&] {
      entry("filename", file);
      entry("line", line);
      entry("name", function);
    });
  }

  void frames(const std::string& label, const trace::Stack& stack) {
    word("frames");
    const auto [known, is_new] = stacks_.try_emplace({label, &stack});
    if (!is_new) return out_.recall(known->second);
    out_.list([&] {
      if (!label.empty()) frame("tensor", 0, label);
      for (const std::size_t index : stack.user_frames()) {
        const trace::StackFrame& one = *stack.frames()[index];
        frame(one.file.empty() ? one.module : one.file, one.line, one.function);
      }
    });
    known->second = out_.remember();
  }

  /// `live` is null for a hole.
  void block(Range range, const LiveBlock* live, const std::string& tag) {
    if (range.bytes() == 0) return;
    out_.dict([&] {
      entry("address", range.begin);
      entry("size", range.bytes());
      entry("requested_size", live != nullptr ? live->requested : 0);
      entry("state", live != nullptr ? "active_allocated" : "inactive");
      frames(live != nullptr ? label_of(live->name, tag) : "",
             live != nullptr ? *live->stack : *trace::empty_stack());
    });
  }

  void segment(const Segment& one) {
    out_.dict([&] {
      std::size_t allocated = 0;
      std::size_t requested = 0;
      const std::string tag = one.paused ? one.tag + ", paused" : one.tag;
      word("blocks");
      out_.list([&] {
        std::size_t reached = one.range.begin;
        for (const LiveBlock& live : one.blocks) {
          block({reached, live.address}, nullptr, tag);
          reached = live.address + block_bytes(live.requested);
          block({live.address, reached}, &live, tag);
          allocated += block_bytes(live.requested);
          requested += live.requested;
        }
        block({reached, one.range.end}, nullptr, tag);
      });
      entry("device", device_);
      entry("address", one.range.begin);
      entry("total_size", one.range.bytes());
      entry("allocated_size", allocated);
      entry("active_size", allocated);
      entry("requested_size", requested);
      entry("stream", 0);
      entry("segment_type", "large");
      word("segment_pool_id");  // The arena is what PyTorch calls a graph's private pool.
      out_.pair(0, one.tag == temporaries_tag ? 1 : 0);
      word("is_expandable");
      out_.boolean(one.expandable);
      frames("", *trace::empty_stack());
    });
  }

  void event(const PoolEvent& one) {
    using Action = PoolEvent::Action;
    const auto write = [&](const char* action) {
      out_.dict([&] {
        entry("action", action);
        entry(one.action == Action::oom ? "device_free" : "addr", one.address);
        entry("size", one.bytes);
        entry("stream", 0);
        entry("time_us", one.time_us);
        frames(one.tag.empty() ? "" : label_of(one.name, one.tag), *one.stack);
      });
    };
    switch (one.action) {
      case Action::alloc: return write("alloc");
      case Action::free: write("free_requested"); return write("free_completed");
      case Action::segment_map: return write("segment_map");
      case Action::segment_unmap: return write("segment_unmap");
      case Action::snapshot: return write("snapshot");
      case Action::oom: return write("oom");
    }
  }

  std::uint64_t device_;
  Pickle out_;
  std::map<std::string, std::uint32_t> words_;
  std::map<std::pair<std::string, const trace::Stack*>, std::uint32_t> stacks_;
};

}  // namespace

std::string encode_snapshot(int device, std::span<const Segment> segments,
                            std::span<const PoolEvent> events) {
  return Encoder{device}.encode(segments, events);
}

std::string path_for_rank(const std::string& path, int rank) {
  std::filesystem::path result{path};
  if (!result.has_filename()) throw UsageError{fmt::format("'{}' is no name for a file", path)};
  return result.replace_filename(
      fmt::format("{}_{}{}", result.stem().string(), rank, result.extension().string()));
}

std::string name_largest_holders(std::span<const Segment> segments) {
  constexpr std::size_t most_named = 5;
  std::map<std::string, std::size_t> by_label;
  for (const Segment& segment : segments) {
    if (segment.paused) continue;
    for (const LiveBlock& block : segment.blocks) {
      by_label[label_of(block.name, segment.tag)] += block.requested;
    }
    if (segment.tag == temporaries_tag && segment.blocks.empty()) {
      by_label[label_of("arena", segment.tag)] += segment.range.bytes();
    }
  }
  std::vector<std::pair<std::string, std::size_t>> holders{by_label.begin(), by_label.end()};
  std::ranges::stable_sort(holders, std::greater{}, [](const auto& one) { return one.second; });
  holders.resize(std::min(holders.size(), most_named));
  std::string text;
  for (const auto& [label, bytes] : holders) {
    text += fmt::format("{}{} {}", text.empty() ? "; largest holders: " : ", ", label,
                        format_bytes(bytes));
  }
  return text;
}

}  // namespace stepgraph::ledger
