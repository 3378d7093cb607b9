#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <utility>

#include "rules/report/report.hpp"
#include "trace/symbolizer.hpp"

namespace stepgraph::rules {
namespace {

namespace fs = std::filesystem;

/// The length of the printable character that `text` starts with, or 0.
std::size_t printable_length(std::string_view text) {
  const std::string_view start = text.substr(0, 4);
  auto next = start.begin();
  if (utf8::find_invalid(start.begin(), start.end()) == next) return 0;
  const std::uint32_t point = utf8::unchecked::next(next);
  const bool is_control = point < 0x20 || (point >= 0x7f && point < 0xa0);
  const bool is_barred_in_xml = point == 0xfffe || point == 0xffff;
  return is_control || is_barred_in_xml ? 0 : next - start.begin();
}

std::string_view why_no_line() {
  return trace::can_read_lines()
             ? "that code was built without -g1"
             : "libdw.so.1 was not found; install it (libdw1, or elfutils-libs)";
}

std::string plural(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void add_line(std::string& out, std::string_view lead, std::string_view text) {
  out.append(lead).append(printable(text)) += '\n';
}

/// The library function that the user's line calls, unless that is CUDA itself or a launch.
std::string library_entry(const trace::Stack& stack) {
  if (stack.user_frames().empty() || stack.has_python()) return {};
  const std::size_t lead = stack.user_frames().front();
  if (lead == 0) return {};
  const trace::StackFrame& entry = *stack.frames()[lead - 1];
  const std::string_view module = trace::base_name(entry.module);
  const bool is_own_module = entry.module == stack.frames()[lead]->module;
  const bool is_cuda = module.starts_with("libcuda") || module.starts_with("libstepgraph");
  return is_own_module || is_cuda ? "" : entry.function;
}

void add_finding(std::string& out, const Finding& finding, bool show_ranks) {
  constexpr std::size_t most_callers = 3;
  add_line(out, fmt::format("{}[{}]: ", name(finding.level), id(finding.rule)), finding.message);
  const trace::Stack& stack = *finding.stack;
  if (const trace::StackFrame* lead = finding.place()) {
    add_line(out, "  --> ", describe_place(lead));
    if (const std::string code = source_line(*lead); !code.empty()) add_line(out, "   |  ", code);
    if (lead->file.empty()) add_line(out, "   = no file and line: ", why_no_line());
  }
  if (const std::string entry = library_entry(stack); !entry.empty()) {
    add_line(out, "   = inside ", entry);
  }
  if (const trace::StackFrame* library = stack.library_frame();
      library && library != finding.place()) {
    add_line(out, "   = inside ", describe_place(library));
    if (const std::string code = source_line(*library); !code.empty())
      add_line(out, "   |  ", code);
  }
  if (const std::string name = stack.operator_name(); !name.empty())
    add_line(out, "   = operator: ", name);
  const auto& users = stack.user_frames();
  const auto frame = [&](std::size_t index) { return stack.frames()[index].get(); };
  const std::size_t shown = std::ranges::find(users, finding.place(), frame) - users.begin();
  for (std::size_t i = shown + 1; i < users.size() && i <= shown + most_callers; ++i) {
    add_line(out, "   = called from ", describe_place(frame(users[i])));
  }
  add_line(out, "   = ", finding.consequence);
  const std::string ranks = fmt::format("on rank{} {}", finding.ranks.size() == 1 ? "" : "s",
                                        fmt::join(finding.ranks, ", "));
  if (finding.count > 1 || show_ranks) {
    add_line(out, "   = ", plural(finding.count, "time") + (show_ranks ? ", " + ranks : ""));
  }
  add_line(out, "   = help: ", finding.help);
  out += '\n';
}

std::string render(std::span<const Finding> findings, bool show_ranks) {
  std::string out;
  for (const Finding& finding : findings) add_finding(out, finding, show_ranks);
  return out;
}

void add_summary(std::string& out, const ProcessSummary& process) {
  add_line(out, "step: ", process.step);
  std::vector<std::string> seen;
  if (process.eager_steps > 0) {
    seen.push_back(fmt::format("{} ({} skipped as first use)",
                               plural(process.eager_steps, "eager step"),
                               process.eager_steps - process.checked_eager_steps));
  }
  if (process.captures > 0) seen.push_back(plural(process.captures, "capture"));
  if (process.replays > 0) seen.push_back(plural(process.replays, "replay"));
  if (!seen.empty()) add_line(out, "seen: ", fmt::format("{}", fmt::join(seen, ", ")));
  if (process.covered_share) {
    out += fmt::format("covered: {}% of the loop's kernels\n",
                       static_cast<int>(100 * *process.covered_share));
  }
  for (const NotJudged& gap : process.not_judged) {
    std::vector<std::string_view> ids;
    std::ranges::transform(gap.rules, std::back_inserter(ids), id);
    add_line(out, "not judged: ",
             ids.empty() ? gap.reason : fmt::format("{}: {}", fmt::join(ids, ", "), gap.reason));
  }
}

/// Ranks that did the same share one summary.
void add_summaries(std::string& out, std::vector<ProcessSummary> processes, bool show_ranks) {
  while (!processes.empty()) {
    const ProcessSummary first = processes.front();
    std::vector<int> ranks;
    std::erase_if(processes, [&](ProcessSummary other) {
      const int rank = std::exchange(other.rank, first.rank);
      if (other == first) ranks.push_back(rank);
      return other == first;
    });
    if (show_ranks) out += fmt::format("rank {}\n", fmt::join(ranks, ", "));
    add_summary(out, first);
  }
}

}  // namespace

void Report::add_problem(std::string problem) {
  constexpr std::size_t most = 16;
  if (problems.size() < most && std::ranges::count(problems, problem) == 0)
    problems.push_back(std::move(problem));
}

std::size_t Report::count(Level level) const {
  return std::ranges::count(findings, level, &Finding::level);
}

int Report::exit_code() const {
  if (count(Level::error) > 0) return 1;
  return checked && failure.empty() && problems.empty() ? 0 : 2;
}

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    out += length > 0 ? std::string{text.substr(0, length)}
                      : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out;
}

std::string source_line(const trace::StackFrame& frame) {
  constexpr std::uintmax_t largest_file = 16 << 20;
  constexpr std::size_t longest = 160;
  std::error_code error;
  if (frame.line == 0 || !fs::is_regular_file(frame.file, error) ||
      fs::file_size(frame.file, error) > largest_file) {
    return {};
  }
  std::ifstream file{frame.file};
  std::string line;
  for (std::uint32_t number = 0; number < frame.line; ++number) {
    if (!std::getline(file, line)) return {};
  }
  std::ranges::replace(line, '\t', ' ');
  line.erase(0, line.find_first_not_of(' '));
  line.erase(line.find_last_not_of(" \r") + 1);
  return line.substr(0, longest);
}

std::string describe_place(const trace::StackFrame* frame) {
  if (!frame) return "an unknown place";
  std::string place = fmt::format("{}+{:#x}", trace::base_name(frame->module), frame->offset);
  if (!frame->file.empty()) {
    std::error_code ignored;
    const std::string here = fs::current_path(ignored).string() + '/';
    const std::size_t shared = here.size() > 1 && frame->file.starts_with(here) ? here.size() : 0;
    place = fmt::format("{}:{}", frame->file.substr(shared), frame->line);
  }
  const std::string& function = frame->function;
  if (function.empty()) return place;
  return fmt::format("{} in {}{}", place, function, function.ends_with('>') ? "" : "()");
}

std::string render_findings(std::span<const Finding> findings) { return render(findings, false); }

std::string render_text(const Report& report) {
  const bool show_ranks = std::ranges::any_of(report.processes, &ProcessSummary::rank);
  std::string out = render(report.findings, show_ranks);
  add_summaries(out, report.processes, show_ranks);
  if (report.processes.empty() && report.problems.empty()) {
    out += "step: none: no process ran any CUDA work\n";
  }
  for (std::string_view problem : report.problems) {
    for (const char* lead = "problem: "; !problem.empty(); lead = "") {
      const std::size_t end = std::min(problem.find("\n  "), problem.size());
      add_line(out, lead, problem.substr(0, end));
      problem.remove_prefix(std::min(end + 1, problem.size()));
    }
  }
  for (const std::string& stale : report.stale_suppressions) {
    add_line(out, "stale suppression: ", stale);
  }
  if (!report.failure.empty()) add_line(out, "problem: ", report.failure);
  out += "stepgraph-check: " + plural(report.count(Level::error), "error") + ", " +
         plural(report.count(Level::note), "note");
  if (report.suppressed > 0) out += fmt::format(", {} suppressed", report.suppressed);
  if (report.exit_code() == 2)
    out += report.checked ? "; the check is incomplete" : "; nothing was checked";
  return out + '\n';
}

}  // namespace stepgraph::rules
