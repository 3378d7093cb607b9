#include "step/mode.hpp"

#include "support/catch.hpp"

using stepgraph::Mode;
using stepgraph::detail::effective_mode;

TEST_CASE("STEPGRAPH_MODE moves a step toward eager and never away") {
  CHECK(effective_mode(Mode::replay, nullptr) == Mode::replay);
  CHECK(effective_mode(Mode::replay, " Recapture\r") == Mode::recapture);
  CHECK(effective_mode(Mode::recapture, "eager") == Mode::eager);
  CHECK(effective_mode(Mode::recapture, "replay") == Mode::recapture);
  CHECK(effective_mode(Mode::eager, "recapture") == Mode::eager);
  CHECK_THROWS_WITH(effective_mode(Mode::replay, "eagre"), mentions("STEPGRAPH_MODE is 'eagre'"));
}
