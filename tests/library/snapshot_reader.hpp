#pragma once

#include "support/program.hpp"

/// Prints `expression` in Python, with the unpickled snapshot as `s`, its blocks as `blocks`, and
/// its events as `events`.
inline std::string ask_snapshot(const std::string& path, const std::string& expression) {
  return run_command(
             fmt::format(
                 "python3 -c \"import pickle, sys; s = pickle.load(open(sys.argv[1], 'rb')); "
                 "blocks = [b for g in s['segments'] for b in g['blocks']]; "
                 "events = s['device_traces'][-1]; print({}, end='')\" '{}'",
                 expression, path))
      .output;
}
