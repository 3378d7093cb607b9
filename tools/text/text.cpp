#include "text.hpp"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace stepgraph::text {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

/// By its mark, or else by the zeros that mostly Latin text has in every other byte.
const char* utf16_kind(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe")) return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff")) return "UTF-16BE";
  const std::size_t units = std::min<std::size_t>(bytes.size() / 2, 512);
  std::size_t zeros[2] = {};
  for (std::size_t i = 0; i < 2 * units; ++i) zeros[i % 2] += bytes[i] == 0 ? 1 : 0;
  if (zeros[0] == 0 && 2 * zeros[1] > units) return "UTF-16LE";
  if (zeros[1] == 0 && 2 * zeros[0] > units) return "UTF-16BE";
  return nullptr;
}

std::string from_utf16(std::string_view bytes, const char* kind) {
  std::string result(bytes.size() / 2 * 3, '\0');
  iconv_t converter = iconv_open("UTF-8", kind);
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    throw std::runtime_error{"it is UTF-16, which this system cannot convert; save it as UTF-8"};
  }
  char* from = const_cast<char*>(bytes.data());
  char* to = result.data();
  std::size_t unread = bytes.size();
  std::size_t room = result.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread > 0) {
    throw std::runtime_error{fmt::format("its UTF-16 is broken at byte {}", bytes.size() - unread)};
  }
  result.resize(result.size() - room);
  return result;
}

}  // namespace

bool is_utf16(std::string_view bytes) { return utf16_kind(bytes) != nullptr; }

std::string normalized(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) {
    throw std::runtime_error{"it is UTF-32; save it as UTF-8"};
  }
  const char* kind = utf16_kind(bytes);
  std::string text = kind != nullptr ? from_utf16(bytes, kind) : std::string{bytes};
  std::size_t kept = 0;
  for (std::size_t i = text.starts_with(utf8_mark) ? utf8_mark.size() : 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

std::vector<int> parse_ranks(std::string_view list) {
  constexpr const char* separators = ", \t\r\n";
  const std::string text = normalized(list);
  std::vector<int> ranks;
  for (auto at = text.find_first_not_of(separators); at != std::string::npos;) {
    const std::size_t end = std::min(text.find_first_of(separators, at), text.size());
    const auto [stop, error] = std::from_chars(&text[at], &text[end], ranks.emplace_back());
    if (error != std::errc{} || stop != &text[end] || ranks.back() < 0) {
      throw std::runtime_error{fmt::format("'{}' is not a rank", text.substr(at, end - at))};
    }
    at = text.find_first_not_of(separators, end);
  }
  if (ranks.empty()) throw std::runtime_error{"the list has no rank"};
  return ranks;
}

}  // namespace stepgraph::text
