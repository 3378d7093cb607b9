#include "python.hpp"

#include <optional>
#include <string>

#include "injection.hpp"
#include "thread_stack.hpp"

namespace stepgraph::check {
namespace {

using trace::Kind;

constexpr const char* observer_source =
#include "observer.inc"
    ;

/// As PyMethodDef.
struct Method {
  const char* name;
  void* (*function)(void* self, void* arguments);
  int flags;
  const char* documentation;
};

struct Interpreter {
  int (*is_initialized)();
  int (*add_pending_call)(int (*)(void*), void*);
  int (*lock)();
  void (*unlock)(int);
  int (*has_lock)();
  void* (*thread_state)();
  void* (*build_value)(const char*, ...);
  int (*parse_tuple)(void*, const char*, ...);
  void* (*new_function)(Method*, void*, void*);
  void* (*compile)(const char*, const char*, int);
  void* (*builtins)();
  void* (*evaluate)(void*, void*, void*);
  void* (*item)(void*, const char*);
  void* (*call)(void*, void*);
  void (*release)(void*);
  void (*take_error)(void**, void**, void**);
  void (*restore_error)(void*, void*, void*);
  int (*is_error_of)(void*, void*);
  void** ordinary_error;
  int (*pause_collector)();
  int (*resume_collector)();
  void (*pause_tracing)(void*);  // These two came with 3.11.
  void (*resume_tracing)(void*);
};

/// Null without Python.
const Interpreter* interpreter() {
  static const auto found = []() -> std::optional<Interpreter> {
    const auto find = [](const char* name, auto& symbol) {
      return record::find_symbol(RTLD_DEFAULT, name, symbol);
    };
    Interpreter api{};
    find("PyThreadState_EnterTracing", api.pause_tracing);
    find("PyThreadState_LeaveTracing", api.resume_tracing);
    const bool is_whole =
        find("Py_IsInitialized", api.is_initialized) &&
        find("Py_AddPendingCall", api.add_pending_call) && find("PyGILState_Ensure", api.lock) &&
        find("PyGILState_Release", api.unlock) && find("PyGILState_Check", api.has_lock) &&
        find("PyThreadState_Get", api.thread_state) && find("Py_BuildValue", api.build_value) &&
        find("PyArg_ParseTuple", api.parse_tuple) && find("PyCFunction_NewEx", api.new_function) &&
        find("Py_CompileString", api.compile) && find("PyEval_GetBuiltins", api.builtins) &&
        find("PyEval_EvalCode", api.evaluate) && find("PyDict_GetItemString", api.item) &&
        find("PyObject_CallObject", api.call) && find("Py_DecRef", api.release) &&
        find("PyErr_Fetch", api.take_error) && find("PyErr_Restore", api.restore_error) &&
        find("PyErr_GivenExceptionMatches", api.is_error_of) &&
        find("PyExc_Exception", api.ordinary_error) && find("PyGC_Disable", api.pause_collector) &&
        find("PyGC_Enable", api.resume_collector);
    return is_whole ? std::optional{api} : std::nullopt;
  }();
  return found ? &*found : nullptr;
}

void* add_event_from_python(void*, void* arguments) {
  const Interpreter& api = *interpreter();
  trace::Event event;
  const char* text = nullptr;
  if (api.parse_tuple(arguments, "bs|KKI", &event.kind, &text, &event.handle, &event.value,
                      &event.flags) == 0)
    return nullptr;
  event.text = text;
  const Kind kind = event.kind;
  if (kind == Kind::function_enter && recorder()) recorder()->settle_host_writes();
  add_event(std::move(event), kind == Kind::optimizer_begin || kind == Kind::guard);
  if (kind == Kind::function_enter) clear_unused_stack(Depth::deep);
  return api.build_value("");
}

/// The globals of observer.py, or null. They are made under the interpreter's lock, and kept.
void* observer(const Interpreter& api) {
  constexpr int takes_tuple = 1;
  constexpr int as_file = 257;
  static Method method{"add_event", &add_event_from_python, takes_tuple, nullptr};
  static void* globals = nullptr;
  if (globals) return globals;
  void* made =
      api.build_value("{sOsssN}", "__builtins__", api.builtins(), "__name__", "stepgraph-check",
                      "add_event", api.new_function(&method, nullptr, nullptr));
  void* code = api.compile(observer_source, "<stepgraph-check>", as_file);
  if (made && code && api.evaluate(code, made, made)) globals = made;
  return globals;
}

struct Error {
  void* type = nullptr;
  void* value = nullptr;
  void* traceback = nullptr;
};

void handle_failure(const Interpreter& api, const char* function) {
  static Error interruption;
  Error error;
  api.take_error(&error.type, &error.value, &error.traceback);
  if (!error.type || api.is_error_of(error.type, *api.ordinary_error) != 0) {
    add_text(Kind::problem,
             std::string{"the program's Python state could not be read, in "} + function);
    return;
  }
  // Ctrl-C, or an exit from a signal's handler, is meant for the program.
  interruption = error;
  api.add_pending_call(
      [](void*) {
        interpreter()->restore_error(interruption.type, interruption.value, interruption.traceback);
        return -1;
      },
      nullptr);
}

}  // namespace

void call_python(const char* function) {
  if (!interpreter() || !interpreter()->is_initialized()) return;
  const Interpreter& api = *interpreter();
  const int before = api.lock();
  if (api.pause_tracing) api.pause_tracing(api.thread_state());
  // A collection here could destroy a graph during a capture.
  const bool collects = api.pause_collector() != 0;
  Error pending;
  api.take_error(&pending.type, &pending.value, &pending.traceback);
  void* globals = observer(api);
  void* result = globals ? api.call(api.item(globals, function), nullptr) : nullptr;
  if (!result) handle_failure(api, function);
  api.release(result);
  api.restore_error(pending.type, pending.value, pending.traceback);
  if (collects) api.resume_collector();
  if (api.resume_tracing) api.resume_tracing(api.thread_state());
  api.unlock(before);
}

bool is_running_python() {
  return interpreter() && interpreter()->is_initialized() && interpreter()->has_lock() != 0;
}

void call_python_later(const char* function) {
  if (!interpreter() || !interpreter()->is_initialized()) return;
  interpreter()->add_pending_call(
      [](void* name) {
        call_python(static_cast<const char*>(name));
        return 0;
      },
      const_cast<char*>(function));
}

}  // namespace stepgraph::check
