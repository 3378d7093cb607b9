#include "ledger/file.hpp"

#include "support/catch.hpp"
#include "support/files.hpp"

using stepgraph::ledger::write_atomically;

TEST_CASE("an atomic write replaces the file and leaves nothing else") {
  const ScratchFolder folder;
  const std::string path = folder.write("plan.svg", "old");
  write_atomically(path, std::string{"new\0bytes", 9});
  CHECK(contents_of(path) == std::string{"new\0bytes", 9});
  CHECK(folder.file_count() == 1);
}

TEST_CASE("a failed atomic write names the file and leaves no draft") {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder / "taken");
  CHECK_THROWS_WITH(write_atomically(folder / "taken", "x"), mentions("taken: Is a directory"));
  CHECK_THROWS_WITH(write_atomically(folder / "no/file", "x"), mentions("No such file"));
  CHECK(folder.file_count() == 1);
}
