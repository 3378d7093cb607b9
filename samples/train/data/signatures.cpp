#include "data/signatures.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <string>

#include "data/file_list.hpp"

namespace train {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  const char* what;
  const char* remedy;
  bool is_short = false;  ///< One of a few thousand headerless shards may start so by chance.
};

constexpr const char* to_unpack = "unpack it first";
constexpr const char* to_convert = "save its text as .txt, or its ids as .npy";
constexpr const char* not_data = "it is not training data";

constexpr Signature signatures[] = {
    {0, "\x1f\x8b\x08", "compressed with gzip", "unpack it first, with gunzip"},
    {0, "\x28\xb5\x2f\xfd", "compressed with zstd", to_unpack},
    {0, "\xfd\x37zXZ", "compressed with xz", to_unpack},
    {0, "\x04\x22\x4d\x18", "compressed with lz4", to_unpack},
    {4, "1AY&SY", "compressed with bzip2", to_unpack},
    {0, "7z\xbc\xaf", "a 7z archive", to_unpack},
    {0, "Rar!\x1a", "a RAR archive", to_unpack},
    {257, "ustar\0"sv, "a tar archive", to_unpack},
    {257, "ustar  \0"sv, "a tar archive", to_unpack},
    {0, "PK\x03\x04", "a zip archive, as .npz, .pt and .docx files are",
     "unpack it, or save its text as .txt or its ids as .npy"},
    {0, "PAR1\x15", "a Parquet table", to_convert},
    {0, "ARROW1\0"sv, "an Arrow table", to_convert},
    {0, "\xff\xff\xff\xff", "an Arrow stream", to_convert, true},
    {0, "\x89HDF", "an HDF5 file", to_convert},
    {0, "SQLite format 3\0"sv, "an SQLite database", to_convert},
    {0, "%PDF-", "a PDF document", to_convert},
    {0, "\x80\x02\x8a\x0a\x6c\xfc", "a pickle from torch.save", to_convert},
    {0, "\x80\x02", "a Python pickle", to_convert, true},
    {0, "\x80\x03", "a Python pickle", to_convert, true},
    {0, "\x80\x04\x95", "a Python pickle", to_convert},
    {0, "\x80\x05\x95", "a Python pickle", to_convert},
    {4, "\0\0\0\0{\""sv, "a safetensors file", "for weights, see --init-from"},
    {0, "GGUF\x03", "a GGUF model", not_data},
    {0, "MMIDIDX\0"sv, "a Megatron index", "give the .bin file beside it"},
    {0, "\xc6\xd7\x34\x01", "an llm.c model", not_data},
    {0, "\xc7\xd7\x34\x01", "an llm.c debug state", not_data},
    {0, "\xc8\xd7\x34\x01", "an llm.c tokenizer", not_data},
    {0, "\x8a\xd8\x34\x01", "an llm.c multiple-choice test", not_data},
    {0, "version https://git-lfs", "a Git LFS pointer", "fetch the file with git lfs pull"}};

}  // namespace

void require_no_signature(std::string_view bytes, bool may_be_ids) {
  for (const Signature& signature : signatures) {
    if (signature.is_short && may_be_ids) continue;
    if (bytes.substr(std::min(signature.offset, bytes.size())).starts_with(signature.bytes)) {
      throw std::runtime_error{fmt::format("it is {}; {}", signature.what, signature.remedy)};
    }
  }
}

void require_plain_text(std::string_view text, const std::filesystem::path& folder) {
  const std::string_view start = text.substr(0, 4096);
  // A tenth of random bytes are such, and a text has a stray one at most. Logs have escapes.
  const auto controls = std::ranges::count_if(
      start, [](unsigned char c) { return c < ' ' && std::isspace(c) == 0 && c != '\x1b'; });
  if (controls > std::max<std::ptrdiff_t>(std::ssize(start) / 32, 4)) {
    throw std::runtime_error{
        "it is binary data, not text; if it holds bare ids, give --data-format uint16, uint32 or "
        "uint64, and to train on its bytes, --data-format text"};
  }
  const std::string first_line{start.substr(0, start.find_first_of("\r\n"))};
  std::error_code ignored;
  if (has_token_extension(first_line) && std::filesystem::exists(folder / first_line, ignored)) {
    throw std::runtime_error{
        "it looks like a list of shards; put @ before its name, or give --data-format text"};
  }
}

}  // namespace train
