#pragma once

#include <CLI/CLI.hpp>

#include "text.hpp"

namespace stepgraph::text {

/// An option that takes a list of ranks. It may be given several times.
inline CLI::Option* add_ranks_option(CLI::App& app, const std::string& name,
                                     std::vector<int>& ranks, const std::string& help) {
  const auto parse = [&ranks](const std::string& list) {
    try {
      for (const int rank : parse_ranks(list)) ranks.push_back(rank);
    } catch (const std::runtime_error& error) {
      throw CLI::ValidationError{error.what()};
    }
  };
  return app.add_option(name)->description(help)->type_name("LIST")->take_all()->each(parse);
}

}  // namespace stepgraph::text
