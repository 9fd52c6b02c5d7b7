// A recording without Python: a test gives the events, and moves the clock.
#pragma once

#include <gtest/gtest.h>

#include "tests/scripted_interpreter.h"
#include "tracer/thread_tracer.h"

namespace proflens {

// Figures to compare at once.
using Figures = std::vector<int64_t>;

// Of a line, function or node, on the CPU.
template <typename Totals>
Figures allocated_net_peak_rise(const Totals& owner) {
  const MemoryTotals* memory = owner.memory;
  return memory ? Figures{memory->allocated, memory->net, memory->peak, memory->rise} : Figures{};
}

class ScriptedRecording : public testing::Test {
 protected:
  static constexpr Ticks kStart = 1000;

  ScriptedRecording() {
    clock_source = ClockSource::kManual;
    manual_ticks = kStart;
    host.runs_python = [] { return runs_python; };
    host.task_is_running = [](const void*) { return true; };
    host.task_around = [](const void*) -> const void* { return nullptr; };
    info_host.instruction_of = [](const void*) { return Instruction{}; };
    info_host.span_of = [](Instruction) { return SourceSpan{}; };
    options.max_nodes = options.max_events = options.max_depth = 1000;
  }

  void start() {
    recording = Recording::start(options, {"/proflens", "/"}, &interpreter);
    source = recording->add_source("program.py", nullptr);
  }

  static void advance(Ticks time) { manual_ticks += time; }
  ThreadTracer& tracer() { return recording->tracer(); }

  uint32_t label(std::string_view name) {
    return recording->label(CallKind::kFunction, name, "program.py", 1, Category::kUser);
  }
  uint32_t range_label(std::string_view name) {
    return recording->label(CallKind::kRange, name, "", 0, Category::kRange);
  }
  Function& function(std::string_view name) { return recording->function(label(name), source, 1, 99, true); }

  // The lines of all functions are in one file, so a number names one.
  Line& line(int number) {
    for (size_t i = 0; i < recording->lines.size(); ++i) {
      if (recording->lines[i].number == number) return recording->lines[i];
    }
    throw std::out_of_range("no such line has run");
  }

  // By the names of the calls and ranges that lead to it, on any thread.
  Node& node(std::string_view path) {
    for (size_t i = 0; i < recording->nodes.size(); ++i) {
      if (path_of(recording->nodes[i]) == path) return recording->nodes[i];
    }
    throw std::out_of_range("there is no such node");
  }

  // A frame is known by its depth.
  void enter(std::string_view name, Entry entry = Entry::kStart, int resumed_line = 0, bool awaits = false) {
    const void* frame = &frames[depth++];
    tracer().enter_call(frame, label(name), entry, awaits, now());
    tracer().enter_frame(frame, function(name), entry, resumed_line, now());
  }

  void run_line(int number, Ticks time = 0) {
    tracer().hit_line(*tracer().frames.top(), number, now());
    advance(time);
  }

  void leave(Exit exit = Exit::kFinish) {
    tracer().leave_frame(exit, now());
    tracer().leave_call(&frames[--depth], exit, now());
  }

  void open_range(std::string_view name) {
    tracer().open_range(range_label(name), range_label(name), 0, nullptr);
  }
  void close_range(std::string_view name) { recording->close_range(tracer(), range_label(name)); }

  void allocate(uintptr_t address, int64_t size) {
    recording->accountant().add(reinterpret_cast<void*>(address), size);
  }
  void release(uintptr_t address) { recording->accountant().remove(reinterpret_cast<void*>(address)); }

  static inline thread_local bool runs_python = true;
  ScriptedInterpreter interpreter;
  Options options{};
  std::unique_ptr<Recording> recording;
  uint32_t source = 0;

 private:
  Text path_of(const Node& node) {
    if (!node.parent) return "";
    Text above = path_of(recording->nodes[node.parent - 1]);
    return above + (above.empty() ? "" : " ") + recording->labels[node.label - 1].name;
  }

  char frames[100];
  size_t depth = 0;
};

}  // namespace proflens
