#include <random>

#include "parsers.hpp"
#include "support/catch.hpp"

TEST_CASE("each parser accepts or refuses damaged input and does nothing else") {
  for (const Parser& parser : parsers()) {
    CAPTURE(parser.name);
    REQUIRE(parser.accepts(parser.example));
    int refused = 0;
    for (unsigned seed = 0; seed < 1000; ++seed) {
      std::mt19937 random{seed};
      std::string bytes = parser.example;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      if (seed % 2 == 0) bytes.erase(random() % bytes.size(), random() % 8);
      CAPTURE(seed);
      refused += parser.accepts(bytes) ? 0 : 1;
    }
    CHECK(refused > 0);
  }
}
