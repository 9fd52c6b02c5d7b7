#include "profile/stack_profile.h"
#include "tests/scripted_recording.h"

namespace proflens {
namespace {

class StacksTest : public ScriptedRecording {
 protected:
  using Frames = std::vector<ScriptedInterpreter::Frame>;

  StacksTest() { options.sampled = options.sampled_calls = true; }

  const StackEntry& seen_in(const Frames& frames) {
    interpreter.run(frames);
    CollectorLock lock;
    return recording->stacks->locate_own()->stack.entry();
  }

  std::string text_of(const StackEntry& entry) {
    if (!entry.parent) return "";
    std::string above = text_of(recording->stacks->stacks[entry.parent]);
    std::string frame = recording->labels[entry.label - 1].name.c_str();
    return above + (above.empty() ? "" : " > ") + frame +
           (entry.number ? ":" + std::to_string(entry.number) : "");
  }

  std::string stack_in(const Frames& frames) { return text_of(seen_in(frames)); }
};

TEST_F(StacksTest, AStackIsInternedOnceAndItsLinesShareANode) {
  start();
  const StackEntry& first = seen_in({{"main", 1}, {"work", 5}});
  const StackEntry& second = seen_in({{"main", 2}, {"work", 6}});
  EXPECT_EQ(seen_in({{"main", 1}, {"work", 5}}).id, first.id);
  EXPECT_EQ(text_of(second), "main:2 > work:6");
  EXPECT_EQ(recording->stacks->stacks.entries.size(), 5u);
  EXPECT_EQ(first.node, &node("main work"));
  EXPECT_EQ(second.node, first.node);
}

TEST_F(StacksTest, ALibrarysFrameLiesUnderTheUsersLine) {
  start();
  const StackEntry& entry = seen_in({{"main", 1}, {"lib_sort", 7}});
  EXPECT_EQ(text_of(entry), "main:1 > lib_sort:7");
  EXPECT_EQ(entry.line, nullptr);
  EXPECT_EQ(entry.user_line, &line(1));
}

TEST_F(StacksTest, AnImportIsOneFrameWithOnlyTheUsersCodeBelowIt) {
  start();
  EXPECT_EQ(stack_in({{"main", 1}, {"_find_and_load", 9, "a"}, {"lib_body", 2}, {"_find_and_load", 9, "b"}}),
            "main:1 > import a");
  EXPECT_EQ(stack_in({{"main", 1}, {"_find_and_load", 9, "c"}, {"lib_body", 2}, {"mine", 3}, {"lib_f", 4}}),
            "main:1 > import c > mine:3 > lib_f:4");
}

TEST_F(StacksTest, AFrameThatCannotBeReadEndsTheStack) {
  start();
  EXPECT_EQ(stack_in({{"main", 1}, {"unreadable", 2}, {"work", 3}}), "main:1");
}

TEST_F(StacksTest, AFrameAroundTheRecordingCountsOnlyOnceItHasMovedOnAndIsNoCall) {
  interpreter.run({{"runner", 1}, {"test", 2}});
  start();
  EXPECT_EQ(stack_in({{"runner", 1}, {"test", 2}}), "");
  const StackEntry& entry = seen_in({{"runner", 1}, {"test", 3}, {"work", 9}});
  EXPECT_EQ(text_of(entry), "test:3 > work:9");
  EXPECT_EQ(entry.node, &node("work"));
}

TEST_F(StacksTest, PastTheCapAStackKeepsTheUsersInnermostLine) {
  options.max_nodes = 3;
  start();
  EXPECT_EQ(stack_in({{"main", 1}, {"work", 2}}), "main:1 > work:2");
  EXPECT_EQ(stack_in({{"main", 1}, {"work", 2}, {"lib_f", 9}}), "main:1 > work:2");
  EXPECT_EQ(stack_in({{"main", 1}, {"work", 2}, {"work", 3}, {"work", 4}}), "(more calls) > work:4");
}

TEST_F(StacksTest, ARangeLiesBelowWhatIsLeftOfTheFramesThatOpenedIt) {
  start();
  auto change_range = [&](bool opens) {
    uint32_t label = range_label("phase");
    CollectorLock lock;
    return opens ? recording->stacks->open_range(7, label, nullptr) : recording->stacks->close_range(7);
  };
  interpreter.run({{"main", 1}, {"begin", 5}});
  change_range(true);
  EXPECT_EQ(stack_in({{"main", 1}, {"begin", 6}}), "main:1 > begin:6 > phase");
  EXPECT_EQ(stack_in({{"main", 2}, {"work", 8}}), "main:2 > phase > work:8");
  interpreter.run({{"main", 3}});
  const Node* closed = change_range(false);
  EXPECT_EQ(closed, &node("main phase"));
  EXPECT_EQ(stack_in({{"main", 4}}), "main:4");
}

TEST_F(StacksTest, ASampleWeighsTheTimeSinceTheLastOneAndGivesUpWhatItHadNoCoreFor) {
  start();
  int64_t stack = seen_in({{"main", 1}}).id;
  advance(100);
  CollectorLock lock;
  recording->stacks->add_samples({{this_system_id(), State::kNative, 0.25}}, false);
  std::vector<Figures> entries;
  for (const SampleBuckets::Entry& entry : recording->stacks->samples.buckets().back().entries)
    entries.push_back({entry.stack, int(entry.state), entry.samples, entry.time, entry.critical});
  std::sort(entries.begin(), entries.end());
  EXPECT_EQ(entries, (std::vector<Figures>{{stack, int(State::kNative), 1, 75, 75},
                                           {stack, int(State::kDescheduled), 0, 25, 25}}));
}

TEST_F(StacksTest, LargeBlocksAreChargedToTheStackThatAllocatesThem) {
  constexpr int64_t kBlock = 1 << 20;
  options.cpu_memory = options.sampled_memory = true;
  start();
  interpreter.run({{"main", 1}}), allocate(1, kBlock);
  interpreter.run({{"main", 2}, {"work", 5}, {"lib_f", 9}}), allocate(2, 2 * kBlock), release(2),
      allocate(2, kBlock);
  interpreter.run({{"main", 3}}), release(1);
  recording->stop();
  Figures of_work{3 * kBlock, kBlock, 3 * kBlock, 2 * kBlock};
  EXPECT_EQ(allocated_net_peak_rise(line(5)), of_work);
  EXPECT_EQ(allocated_net_peak_rise(line(2)), of_work);
  EXPECT_EQ(allocated_net_peak_rise(node("main work lib_f")), of_work);
  EXPECT_EQ(allocated_net_peak_rise(node("main")), (Figures{4 * kBlock, kBlock, 3 * kBlock, 3 * kBlock}));
}

}  // namespace
}  // namespace proflens
