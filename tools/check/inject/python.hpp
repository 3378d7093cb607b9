// Runs observer.py inside the program's interpreter, through functions that are found by name.
#pragma once

namespace stepgraph::check {

/// Calls one of its functions, with the interpreter's lock and unseen by tracers. The caller must
/// hold no lock that Python code may want. A failure is recorded as a problem.
void call_python(const char* function);

/// Whether the calling thread holds the interpreter's lock, which operators give up.
bool is_running_python();

/// As call_python(), on the main thread, when that next runs Python code. Without Python it does
/// nothing.
void call_python_later(const char* function);

}  // namespace stepgraph::check
