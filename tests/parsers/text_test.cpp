#include "text.hpp"

#include "corpus.hpp"
#include "ledger/settings.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "train/token_files.hpp"

using namespace stepgraph;
using namespace std::string_literals;

namespace {

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
  }
  return bytes;
}

}  // namespace

TEST_CASE("a training text gives the same tokens however it was saved") {
  const std::string plain = "café au lait\nwith \U0001F95B\n";
  const std::u16string wide = u"café au lait\r\nwith \U0001F95B\r\n";
  const ScratchFolder folder;
  for (const std::string& saved :
       {plain, "\xef\xbb\xbf" + plain, "café au lait\r\nwith \U0001F95B\r\n"s,
        utf16(u"\ufeff" + wide, false), utf16(u"\ufeff" + wide, true), utf16(wide, false),
        utf16(wide, true)}) {
    const train::Corpus corpus{folder.write("a text é.txt", saved)};
    CHECK(text_of(corpus, all_of(corpus)) == plain);
  }
}

TEST_CASE("text that cannot be decoded is refused with the cause") {
  const ScratchFolder folder;
  const auto open = [&](const std::string& bytes) { train::Corpus{folder.write("a.txt", bytes)}; };
  CHECK_THROWS_WITH(open("\xff\xfe\x61\0\x62"s), mentions("a.txt: its UTF-16 is broken at byte 4"));
  CHECK_THROWS_WITH(open("\xff\xfe\0\0\x61\0\0\0"s), mentions("UTF-32"));
  CHECK_THROWS_WITH(open("\xef\xbb\xbf"), mentions("empty"));
  CHECK(text::normalized("caf\xe9\r") == "caf\xe9\r");  // Latin-1 and a lone CR pass through.
}

TEST_CASE("rank lists and settings allow what a file or a shell adds") {
  CHECK(text::parse_ranks("\xef\xbb\xbf 0 ,3,\r\n\r\n 12\r") == std::vector{0, 3, 12});
  for (const char* list : {"", " , ", "1,two", "-1", "1-3", "99999999999"}) {
    CHECK_THROWS_WITH(text::parse_ranks(list), mentions("rank"));
  }
  const auto settings = ledger::parse_settings("\xef\xbb\xbf Page_Size_MB : 4 ,\r\n\r\n", "test");
  CHECK(settings.page_bytes == 4U << 20U);
}
