// Builds traces event by event, for what one GPU cannot produce or a recording cannot vary.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "rules/trace_checker.hpp"

using stepgraph::rules::Level;
using stepgraph::rules::Rule;
using stepgraph::trace::Event;
using stepgraph::trace::Kind;

constexpr std::uint64_t step_stream = 0x1000;
constexpr std::uint64_t buffer = 0x7f1200000000;

inline stepgraph::trace::StackPtr at_line(std::uint32_t line, const std::string& file = "train.cu",
                                          const std::string& function = "update") {
  using namespace stepgraph::trace;
  return std::make_shared<Stack>(std::vector<FramePtr>{
      std::make_shared<StackFrame>(StackFrame{function, file, line, "train"})});
}

inline Event event(Kind kind, std::uint32_t line = 1) {
  Event made;
  made.kind = kind;
  made.device = 0;
  made.stream = kind == Kind::allocate ? 0 : step_stream;
  made.stack = at_line(line);
  return made;
}

struct Place {
  std::string file;
  std::string function;
  std::uint32_t line;
};

/// `places` are outermost first.
inline stepgraph::trace::StackPtr in_python(const std::vector<Place>& places) {
  using namespace stepgraph::trace;
  std::vector<FramePtr> frames;
  for (const Place& place : places) {
    frames.insert(frames.begin(), std::make_shared<StackFrame>(StackFrame{
                                      place.function, place.file, place.line, "", 0, true}));
  }
  return std::make_shared<Stack>(std::move(frames));
}

inline Event about(Kind kind, std::uint64_t handle, std::uint32_t line = 1) {
  Event made = event(kind, line);
  made.handle = handle;
  return made;
}

inline Event at_address(Kind kind, std::uint64_t address, std::uint64_t bytes = 0,
                        std::uint32_t line = 1) {
  Event made = event(kind, line);
  made.address = address;
  made.bytes = bytes;
  return made;
}

inline Event block(std::uint64_t address) { return at_address(Kind::block_allocate, address, 512); }

inline Event allocation(std::uint64_t address, int device = 0) {
  Event made = event(Kind::allocate);
  made.address = address;
  made.bytes = 1 << 20;
  made.device = device;
  return made;
}

/// A launch whose parameters are 8 bytes each, or with `as_struct` one struct of them all.
inline Event launch(const std::string& name, const std::vector<std::uint64_t>& words,
                    std::uint32_t line = 1, bool as_struct = false) {
  const auto bytes = static_cast<std::uint32_t>(8 * words.size());
  std::vector<stepgraph::trace::Parameter> parameters;
  for (std::uint32_t at = 0; at < bytes; at += parameters.back().size) {
    parameters.push_back({at, as_struct ? bytes : 8});
  }
  Event made = event(Kind::kernel, line);
  made.kernel = stepgraph::trace::make_kernel(name, 0, parameters);
  made.arguments.resize(bytes);
  if (bytes > 0) std::memcpy(made.arguments.data(), words.data(), bytes);
  return made;
}

struct Run {
  explicit Run(stepgraph::rules::CheckOptions options = {}) : judge{std::move(options)} {
    judge.add(allocation(buffer));
  }
  void add(const std::vector<Event>& events) {
    for (const Event& each : events) judge.add(each);
  }
  void step(const std::vector<Event>& events) {
    add({event(Kind::step_begin)});
    add(events);
    add({event(Kind::step_end)});
  }
  void capture(std::uint64_t graph, const std::vector<Event>& events) {
    add({event(Kind::capture_begin)});
    add(events);
    add({about(Kind::capture_end, graph)});
  }
  /// Such as `error host-sync:3, note frozen-value:4`.
  std::string verdict() { return summarize(judge.finish().findings); }

  static std::string summarize(const std::vector<stepgraph::rules::Finding>& findings) {
    std::string text;
    for (const auto& finding : findings) {
      text.append(text.empty() ? "" : ", ").append(name(finding.level)).append(" ");
      text.append(id(finding.rule)).append(":").append(std::to_string(finding.place()->line));
    }
    return text;
  }

  stepgraph::rules::TraceChecker judge;
};
