#include "platform/code_mappings.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "platform/clock.h"

namespace proflens {

const CodeMappings::Mapping* CodeMappings::find(uintptr_t address) {
  auto search = [&]() -> const Mapping* {
    auto ends_after = [](uintptr_t wanted, const Mapping& mapping) { return wanted < mapping.end; };
    auto found = std::upper_bound(mappings_.begin(), mappings_.end(), address, ends_after);
    return found != mappings_.end() && found->start <= address ? &*found : nullptr;
  };
  if (const Mapping* known = search()) return known;
  int64_t start = nanoseconds(CLOCK_MONOTONIC);
  if (start < next_load_) return nullptr;
  int64_t cost = -nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  load();
  next_load_ =
      start + 50 * (cost + nanoseconds(CLOCK_THREAD_CPUTIME_ID));  // a JIT makes new ones all the time
  return search();
}

void CodeMappings::load() {
  Text text;
  if (!read_file("/proc/thread-self/maps", text)) return;
  mappings_.clear();
  for (size_t start = 0, end; (end = text.find('\n', start)) != Text::npos; start = end + 1) {
    text[end] = '\0';
    if (text[text.find(' ', start) + 3] != 'x') continue;
    Mapping mapping;
    int path = 0;
    sscanf(&text[start], "%" SCNxPTR "-%" SCNxPTR " %*s %" SCNxPTR " %*s %*s %n", &mapping.start,
           &mapping.end, &mapping.file_offset, &path);
    if (!path) continue;
    mapping.path = text[start + path] ? &text[start + path] : "[generated code]";
    mappings_.push_back(std::move(mapping));
  }
}

}  // namespace proflens
