#include <thread>

#include "tests/scripted_recording.h"

namespace proflens {
namespace {

using TracerTest = ScriptedRecording;

Figures hits_time_self(const Line& line) { return {line.hits, line.time, line.time + line.self_correction}; }
Figures count_time_self(const Node& node) { return {node.count, node.laps.sum, node.self}; }

TEST_F(TracerTest, ACalleesTimeIsInItsCallersTotalButNotInItsSelfTime) {
  start();
  enter("main");
  for (Ticks time : {10, 30}) {
    run_line(1, 1);
    enter("work");
    run_line(5, time);
    leave();
    advance(2);
  }
  leave();
  EXPECT_EQ(hits_time_self(line(1)), (Figures{2, 46, 6}));
  EXPECT_EQ(hits_time_self(line(5)), (Figures{2, 40, 40}));
  EXPECT_EQ(count_time_self(node("main")), (Figures{1, 46, 6}));
  const Stats<Ticks>& laps = node("main work").laps;
  EXPECT_EQ((Figures{laps.samples, laps.min, laps.max, int64_t(laps.squares.get())}),
            (Figures{2, 10, 30, 1000}));
}

TEST_F(TracerTest, RecursionCountsOnceInLinesAndFunctions) {
  start();
  for (int level = 0; level < 3; ++level) enter("f"), run_line(1, 10);
  for (int level = 0; level < 3; ++level) leave();
  EXPECT_EQ(hits_time_self(line(1)), (Figures{3, 30, 30}));
  EXPECT_EQ((Figures{function("f").calls, function("f").time}), (Figures{3, 30}));
  EXPECT_EQ(count_time_self(node("f f")), (Figures{1, 20, 10}));
}

TEST_F(TracerTest, EachEventAddsItsCostToTheOverhead) {
  options.costs.line = 3;
  options.costs.call = 20;
  start();
  enter("f");
  run_line(1), run_line(2), run_line(1);
  leave();
  EXPECT_EQ(tracer().overhead(), 3 * 3 + 20);
  EXPECT_EQ(node("f").overhead, 3 * 3 + 10);  // the other half of the call's cost falls on its caller
}

TEST_F(TracerTest, ASuspendedCoroutineWaitsAndTakesItsRangeAlong) {
  start();
  enter("task", Entry::kStart, 0, true);
  open_range("request");
  run_line(1, 5);
  leave(Exit::kAwait);
  advance(100);
  enter("task", Entry::kResume, 1, true);
  advance(7);
  close_range("request");
  leave();
  EXPECT_EQ((Figures{line(1).hits, line(1).time, line(1).wait}), (Figures{1, 12, 100}));
  EXPECT_EQ(count_time_self(node("task")), (Figures{1, 12, 0}));
  EXPECT_EQ(count_time_self(node("task request")), (Figures{1, 112, 12}));
  EXPECT_EQ((Figures{node("task").wait, node("task request").wait}), (Figures{100, 100}));
}

TEST_F(TracerTest, ARangeThatOutlivesItsFrameMovesUpToTheCaller) {
  start();
  enter("main");
  enter("begin");
  open_range("phase");
  leave();
  advance(50);
  close_range("phase");
  leave();
  EXPECT_EQ(count_time_self(node("main phase")), (Figures{1, 50, 50}));
  EXPECT_EQ(node("main begin phase").laps.samples, 0);
}

TEST_F(TracerTest, StoppingClosesWhatIsOpen) {
  start();
  enter("main");
  open_range("forgotten");
  run_line(1, 8);
  recording->stop();
  EXPECT_EQ(hits_time_self(line(1)), (Figures{1, 8, 8}));
  EXPECT_EQ(count_time_self(node("main")), (Figures{1, 8, 0}));
  EXPECT_EQ(recording->ranges_left_open, std::vector{range_label("forgotten")});
}

TEST_F(TracerTest, CallsPastTheCapShareOneNode) {
  options.max_nodes = 2;  // the root and one more
  start();
  for (const char* name : {"a", "b", "c", "a"}) enter(name), advance(1), leave();
  EXPECT_EQ(count_time_self(node("a")), (Figures{2, 2, 2}));
  EXPECT_EQ(count_time_self(node("(more calls)")), (Figures{2, 2, 2}));
  EXPECT_EQ(recording->calls_past_node_cap, 2);
}

TEST_F(TracerTest, ATimelineHasEachCallWithItsParentAsItEnds) {
  start();
  recording->scope = kTimeline;
  enter("main"), advance(1);
  enter("work"), advance(5), leave();
  leave();
  std::vector<Figures> events;
  recording->call_events.each(0, recording->call_events.size(), [&](const CallEvent& event) {
    events.push_back({event.serial, event.parent, event.start - kStart, event.time});
  });
  EXPECT_EQ(events, (std::vector<Figures>{{2, 1, 1, 5}, {1, 0, 0, 6}}));
}

TEST_F(TracerTest, AnotherThreadHasATreeOfItsOwn) {
  start();
  enter("main");
  std::thread([&] { enter("work"), advance(4), leave(); }).join();
  leave();
  EXPECT_EQ(count_time_self(node("main")), (Figures{1, 4, 4}));
  EXPECT_NE(node("work").parent, node("main").parent);
}

}  // namespace
}  // namespace proflens
