// What only a parent sees of its children. It leaves empty files, which src/proflens/jobs/directory.py reads.
#pragma once

#include <sys/types.h>

#include <string_view>

namespace proflens {

// A file's path is a prefix, the child's pid and a suffix. Each prefix ends in a null character.
// `kills` is for a child that is reaped after SIGKILL, which leaves its victim no last word.
// `starts` is for a Python whose options or environment keep it from finding the job through PYTHONPATH.
void watch_children(std::string_view kills, std::string_view starts);

// Safe in a vfork child.
void note_start(pid_t child, const char* path, char* const* arguments, char* const* environment);

}  // namespace proflens
