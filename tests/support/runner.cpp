#include "support/runner.hpp"

#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

// Catch2 2 returns the number of failures, which could be mistaken for the code of a skip.
int run_cases(int argc, char** argv) {
  Catch::Session session;
  const int status = session.run(argc, argv);
  return status == 77 ? 78 : status;
}
