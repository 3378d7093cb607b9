#include "ledger/settings.hpp"

#include <map>

#include "support/catch.hpp"

using namespace stepgraph::ledger;

namespace {
Settings from(const std::map<std::string, std::string>& variables) {
  return settings_from([&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  });
}
}  // namespace

TEST_CASE("allocator settings follow PyTorch's grammar") {
  const Settings settings =
      parse_settings(" Expandable_Segments : False, page_size_mb:20,limit_mb:512,\r\n", "test");
  CHECK_FALSE(settings.expandable);
  CHECK(settings.page_bytes == 20U << 20U);
  CHECK(settings.limit_bytes == 512U << 20U);
  CHECK(from({}).expandable);
}

TEST_CASE("a mistyped allocator setting is named") {
  const auto [text, complaint] = GENERATE(table<std::string, std::string>({
      {"expandable_segment:True", "unknown key 'expandable_segment'"},
      {"expandable_segments:yes", "must be True or False, not 'yes'"},
      {"expandable_segments=True", "not of the form key:value"},
      {"page_size_mb:3", "page_size_mb must be an even number"},
      {"limit_mb:-1", "limit_mb must be"},
      {"limit_mb:8G", "not '8g'"},
      {"limit_mb:99999999999999999999", "limit_mb must be"},
      {"per_process_memory_fraction:nan", "at most 1"},
      {"limit_mb:[1", "unbalanced"},
  }));
  CHECK_THROWS_WITH(from({{"STEPGRAPH_ALLOC_CONF", text}}),
                    mentions("STEPGRAPH_ALLOC_CONF") && mentions(complaint));
}

TEST_CASE("PyTorch's variables apply only when stepgraph's is unset") {
  const std::string torch =
      "roundup_power2_divisions:[256:1,512:2],expandable_segments:False,max_split_size_mb:64,"
      "per_process_memory_fraction:0.5";
  CHECK_FALSE(from({{"PYTORCH_ALLOC_CONF", torch}}).expandable);
  CHECK(from({{"PYTORCH_ALLOC_CONF", torch}}).limit_fraction == 0.5);
  CHECK(from({{"PYTORCH_ALLOC_CONF", torch}, {"PYTORCH_CUDA_ALLOC_CONF", "backend:native"}})
            .expandable);
  CHECK(from({{"PYTORCH_CUDA_ALLOC_CONF", torch}, {"STEPGRAPH_ALLOC_CONF", ""}}).expandable);
}
