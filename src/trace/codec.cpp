#include "trace/codec.hpp"

#include <type_traits>

#include "trace/hash.hpp"

namespace stepgraph::trace {
namespace {

enum Record : std::uint8_t { end_record, event_record, frame_record, stack_record, kernel_record };

constexpr std::uint64_t max_record_bytes = 1 << 20;
constexpr std::uint64_t max_definition_bytes = 1 << 30;
constexpr std::uint64_t max_argument_bytes = 1 << 16;
constexpr std::uint64_t max_stack_frames = 4096;

// Each function lists a record's members once, for both Writer and Reader.

template <class Io, class E>
void event_members(Io& io, E& e) {
  io(e.kind, e.process, e.thread, e.device, e.result, e.flags, e.allowed, e.stream, e.handle);
  io(e.address, e.source, e.bytes, e.value, e.memory, e.source_memory);
  io(e.grid[0], e.grid[1], e.grid[2], e.block[0], e.block[1], e.block[2], e.text, e.arguments);
}

template <class Io, class F>
void frame_members(Io& io, F& f) {
  io(f.function, f.file, f.line, f.module, f.offset, f.python);
}

template <class Io, class F>
void field_members(Io& io, F& f) {
  io(f.offset, f.size, f.type, f.parameter, f.name);
}

struct Writer {
  std::string& out;

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_class_v<T>) {
      put(value.size());
      out.append(reinterpret_cast<const char*>(value.data()), value.size());
    } else {
      auto number = static_cast<std::uint64_t>(value);
      if constexpr (std::is_signed_v<T>) ++number;  // The only negative value is -1.
      for (; number >= 0x80; number >>= 7) out += static_cast<char>(number | 0x80);
      out += static_cast<char>(number);
    }
  }
  void operator()(const auto&... values) { (put(values), ...); }
};

std::optional<std::uint64_t> take_number(std::string_view& bytes) {
  std::uint64_t number = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (i == 10) throw TraceError{"a number is too long"};
    const auto byte = static_cast<std::uint8_t>(bytes[i]);
    number |= static_cast<std::uint64_t>(byte & 0x7f) << (7 * i);
    if (byte < 0x80) {
      bytes.remove_prefix(i + 1);
      return number;
    }
  }
  return std::nullopt;
}

struct Reader {
  std::string_view bytes;

  std::uint64_t number() {
    const auto value = take_number(bytes);
    if (!value) throw TraceError{"a record ends early"};
    return *value;
  }
  template <class T>
  void get(T& value) {
    const std::uint64_t read = number();
    if constexpr (std::is_class_v<T>) {
      if (read > bytes.size()) throw TraceError{"a string is longer than its record"};
      const auto* first = reinterpret_cast<const typename T::value_type*>(bytes.data());
      value.assign(first, first + read);
      bytes.remove_prefix(read);
    } else if constexpr (std::is_enum_v<T>) {
      if (read > 0xff) throw TraceError{"a code is out of range"};
      value = static_cast<T>(read);
    } else {
      value = static_cast<T>(std::is_signed_v<T> ? read - 1 : read);
    }
  }
  void operator()(auto&... values) { (get(values), ...); }

  /// Reads an id. Ids count from 1, and 0 stands for `none`.
  template <class T>
  T reference(const std::vector<T>& defined, const T& none) {
    const std::uint64_t id = number();
    if (id > defined.size()) throw TraceError{"a record refers to one that does not exist"};
    return id == 0 ? none : defined[id - 1];
  }
};

void append_record(Record type, const std::string& body, std::string& out) {
  Writer{out}(type, body);
}

KernelPtr read_kernel(Reader& reader) {
  auto kernel = std::make_shared<Kernel>();
  reader(kernel->name, kernel->handle);
  const auto fits = [](const auto& part) {
    return std::uint64_t{part.offset} + part.size <= max_argument_bytes;
  };
  for (std::uint64_t left = reader.number(); left > 0; --left) {
    Parameter& parameter = kernel->parameters.emplace_back();
    reader(parameter.offset, parameter.size);
    if (!fits(parameter)) throw TraceError{"a kernel's parameter is out of range"};
  }
  std::uint32_t end = 0;
  for (std::uint64_t left = reader.number(); left > 0; --left) {
    Field& field = kernel->fields.emplace_back();
    field_members(reader, field);
    if (!fits(field) || field.offset < end || field.parameter >= kernel->parameters.size() ||
        field.type > FieldType::const_pointer) {
      throw TraceError{"a kernel's field is out of range"};
    }
    end = field.offset + field.size;
  }
  if (!reader.bytes.empty()) reader(kernel->module);
  return kernel;
}

}  // namespace

std::uint64_t extend_checksum(std::uint64_t checksum, std::string_view bytes) {
  return hash_bytes(bytes, checksum ^ hash_seed) ^ hash_seed;
}

template <class T>
std::uint64_t Encoder::id_of(const std::shared_ptr<const T>& object, Ids<T>& ids,
                             std::string& out) {
  if (!object) return 0;
  const auto [entry, is_new] = ids.try_emplace(object, ids.size() + 1);
  if (is_new) define(*object, out);
  return entry->second;
}

void Encoder::define(const StackFrame& frame, std::string& out) {
  std::string body;
  Writer writer{body};
  frame_members(writer, frame);
  append_record(frame_record, body, out);
}

void Encoder::define(const Stack& stack, std::string& out) {
  std::string body;
  Writer writer{body};
  writer(stack.frames().size());
  for (const FramePtr& frame : stack.frames()) writer(id_of(frame, frames_, out));
  append_record(stack_record, body, out);
}

void Encoder::define(const Kernel& kernel, std::string& out) {
  std::string body;
  Writer writer{body};
  writer(kernel.name, kernel.handle, kernel.parameters.size());
  for (const Parameter& parameter : kernel.parameters) writer(parameter.offset, parameter.size);
  writer(kernel.fields.size());
  for (const Field& field : kernel.fields) field_members(writer, field);
  if (kernel.module != 0) writer(kernel.module);
  append_record(kernel_record, body, out);
}

void Encoder::encode(const Event& event, std::string& out) {
  const std::uint64_t kernel = id_of(event.kernel, kernels_, out);
  const std::uint64_t stack = event.stack->frames().empty() ? 0 : id_of(event.stack, stacks_, out);
  body_.clear();
  Writer writer{body_};
  event_members(writer, event);
  writer(kernel, stack);
  if (event.node != 0) writer(event.graph, event.node, event.work);
  append_record(event_record, body_, out);
}

void Encoder::encode_end(std::uint64_t checksum, std::string& out) {
  std::string body;
  Writer{body}(checksum);
  append_record(end_record, body, out);
}

void Decoder::feed(std::string_view bytes) {
  pending_.erase(0, position_);
  position_ = 0;
  pending_ += bytes;
}

void Decoder::define(std::uint64_t type, std::string_view body) {
  // A stack takes far more room in memory than in the file.
  definition_bytes_ += 128 + body.size() * (type == frame_record ? 1 : 24);
  if (definition_bytes_ > max_definition_bytes) {
    throw TraceError{"its stacks and kernels would take more than 1 GiB of memory"};
  }
  Reader reader{body};
  if (type == frame_record) {
    auto frame = std::make_shared<StackFrame>();
    frame_members(reader, *frame);
    frames_.push_back(std::move(frame));
  } else if (type == stack_record) {
    const std::uint64_t count = reader.number();
    if (count > max_stack_frames) throw TraceError{"a stack has too many frames"};
    std::vector<FramePtr> frames(count);
    for (FramePtr& frame : frames) {
      frame = reader.reference(frames_, {});
      if (!frame) throw TraceError{"a stack lacks a frame"};
    }
    stacks_.push_back(std::make_shared<Stack>(std::move(frames)));
  } else {
    kernels_.push_back(read_kernel(reader));
  }
}

std::optional<Event> Decoder::next() {
  while (position_ < pending_.size()) {
    if (ended_) throw TraceError{"there is data after its end"};
    const std::string_view record = std::string_view{pending_}.substr(position_);
    std::string_view rest = record;
    const auto type = take_number(rest);
    const auto size = take_number(rest);
    if (!type || !size) break;
    if (*size > max_record_bytes) throw TraceError{"a record is larger than 1 MiB"};
    if (*size > rest.size()) break;
    Reader reader{rest.substr(0, *size)};
    const std::size_t length = record.size() - rest.size() + *size;
    position_ += length;

    if (*type == end_record) {
      if (reader.number() != checksum_) throw TraceError{"its checksum does not match"};
      ended_ = true;
    }
    if (checksummed_) checksum_ = extend_checksum(checksum_, record.substr(0, length));
    if (*type >= frame_record && *type <= kernel_record) define(*type, reader.bytes);
    if (*type != event_record) continue;

    Event event;
    event_members(reader, event);
    event.kernel = reader.reference(kernels_, {});
    event.stack = reader.reference(stacks_, empty_stack());
    if (!reader.bytes.empty()) reader(event.graph, event.node, event.work);
    if ((event.kind == Kind::kernel || event.work == Kind::kernel) && !event.kernel) {
      throw TraceError{"a launch has no kernel"};
    }
    if (event.arguments.size() > max_argument_bytes) throw TraceError{"arguments are too large"};
    if (event.kind <= last_kind) return event;  // Later releases may add kinds.
  }
  return std::nullopt;
}

}  // namespace stepgraph::trace
