#include "plan/picture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "rules/report/report.hpp"

namespace stepgraph::plan {
namespace {

constexpr double left_margin = 64;
constexpr double top_margin = 32;
constexpr double width = 880;
constexpr double plot_height = 480;
constexpr double mebibyte = 1 << 20;

std::string escaped(const std::string& text) {
  std::string result;
  for (const char c : rules::printable(text)) {
    switch (c) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      default: result += c;
    }
  }
  return result;
}

}  // namespace

std::string draw(const std::string& title, std::span<const Lifetime> blocks,
                 const Placement& placement, std::span<const std::string> names) {
  std::int64_t ticks = 1;
  for (const Lifetime& block : blocks) ticks = std::max(ticks, block.end);
  const auto bytes = static_cast<double>(std::max<std::size_t>(placement.bytes, 1));
  const double per_tick = width / static_cast<double>(ticks);
  const double per_byte = plot_height / bytes;

  std::string svg;
  const auto out = std::back_inserter(svg);
  fmt::format_to(out,
                 "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {0} {1}' width='{0}' "
                 "height='{1}' font-family='sans-serif' font-size='11'>\n"
                 "<rect width='100%' height='100%' fill='white'/>\n"
                 "<text x='{2}' y='20' font-size='14'>{3}: {4} temporaries in {5:.1f} MiB, lower "
                 "bound {6:.1f} MiB</text>\n"
                 "<text x='{2}' y='{7}'>time within the step &#8594;</text>\n",
                 left_margin + width + 16, top_margin + plot_height + 28, left_margin,
                 escaped(title), blocks.size(), static_cast<double>(placement.bytes) / mebibyte,
                 static_cast<double>(peak_bytes(blocks)) / mebibyte, top_margin + plot_height + 18);
  for (const double part : {0., .25, .5, .75, 1.}) {
    fmt::format_to(out, "<text x='{}' y='{}' text-anchor='end'>{:.4g} MiB</text>\n",
                   left_margin - 4, top_margin + plot_height * (1 - part) + 4,
                   bytes * part / mebibyte);
  }
  std::map<std::string, std::size_t> hues;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const double w = static_cast<double>(blocks[i].end - blocks[i].begin) * per_tick;
    const double h = static_cast<double>(blocks[i].bytes) * per_byte;
    const double x = left_margin + static_cast<double>(blocks[i].begin) * per_tick;
    const double y =
        top_margin + plot_height - static_cast<double>(placement.offsets[i]) * per_byte - h;
    const std::size_t hue = hues.emplace(names[i], hues.size() * 137 % 360).first->second;
    const std::string name = escaped(names[i]);
    fmt::format_to(out,
                   "<rect x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{:.2f}' "
                   "fill='hsl({},60%,78%)' stroke='#555' stroke-width='.3'>"
                   "<title>{}: {} bytes at {}</title></rect>\n",
                   x, y, w, h, hue, name, blocks[i].bytes, placement.offsets[i]);
    if (h >= 9 && w >= 6.5 * static_cast<double>(names[i].size())) {
      fmt::format_to(out, "<text x='{:.1f}' y='{:.1f}' text-anchor='middle'>{}</text>\n", x + w / 2,
                     y + h / 2 + 4, name);
    }
  }
  return svg + "</svg>\n";
}

}  // namespace stepgraph::plan
