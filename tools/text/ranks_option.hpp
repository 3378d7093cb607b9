#pragma once

#include <CLI/CLI.hpp>

#include "text.hpp"

namespace stepgraph::text {

/// An option that takes a list of ranks. It may be given several times.
inline CLI::Option* add_ranks_option(CLI::App& app, const std::string& name,
                                     std::vector<int>& ranks, const std::string& help) {
  const auto parse = [name, &ranks](const std::vector<std::string>& lists) {
    try {
      for (const std::string& list : lists) {
        for (const int rank : parse_ranks(list)) ranks.push_back(rank);
      }
    } catch (const std::runtime_error& error) {
      throw CLI::ValidationError{name, error.what()};
    }
  };
  return app.add_option_function<std::vector<std::string>>(name, parse, help)->type_name("LIST");
}

}  // namespace stepgraph::text
