#include "sampler/states.h"

#include <gtest/gtest.h>
#include <sys/syscall.h>

namespace proflens {
namespace {

using Shares = std::vector<double>;

Activity main_thread(State state) { return {state, true, false, true}; }
Activity worker(State state) { return {state, false, false, true}; }
Activity daemon_thread(State state) { return {state, false, true, true}; }
Activity library_thread(State state) { return {state, false, false, false}; }

Shares critical(std::vector<Activity> threads, bool cores_busy = false) {
  weigh(threads, cores_busy);
  Shares shares;
  for (const Activity& thread : threads) shares.push_back(thread.critical);
  return shares;
}

TEST(States, ASystemCallSaysWhatAThreadWaitsFor) {
  EXPECT_EQ(state_in({SYS_futex}), State::kLock);
  EXPECT_EQ(state_in({SYS_clock_nanosleep}), State::kSleep);
  EXPECT_EQ(state_in({SYS_wait4}), State::kChild);
  EXPECT_EQ(state_in({SYS_read}), State::kIo);
  EXPECT_EQ(state_in({SystemCall::kNone}), State::kIo);
}

TEST(States, APollDependsOnHowManyDescriptorsItHas) {
  EXPECT_EQ(state_in({SYS_ppoll, {0x10, 0}}), State::kSleep);
  EXPECT_EQ(state_in({SYS_ppoll, {0x10, 1}}), State::kIo);
  EXPECT_EQ(state_in({SYS_ppoll, {0x10, 2}}), State::kPoll);
  EXPECT_EQ(state_in({SYS_pselect6, {0}}), State::kSleep);
  EXPECT_EQ(state_in({SYS_pselect6, {4}}), State::kPoll);
}

TEST(Critical, WorkCountsButNotAThreadThatIsParkedOrWaitsForTheGil) {
  EXPECT_EQ(critical({main_thread(State::kPython), worker(State::kNative), worker(State::kGpu),
                      worker(State::kGil), worker(State::kLock), worker(State::kSleep)}),
            (Shares{1, 1, 1, 0, 0, 0}));
}

TEST(Critical, AMainThreadThatSleepsOrReadsCounts) {
  for (State state : {State::kSleep, State::kIo, State::kChild})
    EXPECT_EQ(critical({main_thread(state), worker(State::kPython), worker(State::kIo)}), (Shares{1, 1, 0}));
}

TEST(Critical, AMainThreadThatWaitsForOthersPassesItsTimeOn) {
  Activity joins = main_thread(State::kLock);
  EXPECT_EQ(critical({joins, worker(State::kPython), worker(State::kIo)}), (Shares{0, 1, 0}));
  EXPECT_EQ(critical({joins, worker(State::kIo), worker(State::kSleep), daemon_thread(State::kSleep)}),
            (Shares{0, 0.5, 0.5, 0}));
  EXPECT_EQ(critical({joins, daemon_thread(State::kIo)}), (Shares{0.5, 0.5}));
}

TEST(Critical, AMainThreadKeepsAWaitThatNoThreadOfTheUsersExplains) {
  Activity joins = main_thread(State::kLock);
  EXPECT_EQ(critical({joins, worker(State::kLock), library_thread(State::kIo)}), (Shares{1, 0, 0}));
  EXPECT_EQ(critical({joins, worker(State::kSleep)}, true), (Shares{1, 0}));  // a library's pool computes
}

TEST(Critical, AnEventLoopCountsOnlyWhileNothingWorks) {
  EXPECT_EQ(critical({main_thread(State::kPoll), worker(State::kIo)}), (Shares{1, 0}));
  EXPECT_EQ(critical({main_thread(State::kPoll), worker(State::kPython)}), (Shares{0, 1}));
}

TEST(RunQueueAccount, OnlyTheDelayThatTheKernelReportsIsAWaitForACore) {
  RunQueueAccount account;
  EXPECT_EQ(account.waited(100, 100, 5000, true), 0);
  EXPECT_EQ(account.waited(100, 40, 5025, true), 25);  // for the rest it was blocked
  EXPECT_EQ(account.waited(100, 40, 5025, true), 0);
}

TEST(RunQueueAccount, AWaitThatSpansTicksIsChargedOnce) {
  RunQueueAccount account;
  account.waited(100, 100, 0, true);
  EXPECT_EQ(account.waited(100, 0, 0, true), 100);  // the kernel reports it only once it is over
  EXPECT_EQ(account.waited(100, 20, 130, true), 30);
}

TEST(RunQueueAccount, WithoutTheKernelsFigureOnlyAThreadThatWasRunningBeforeWaited) {
  RunQueueAccount account;
  EXPECT_EQ(account.waited(100, 30, {}, true), 70);
  EXPECT_EQ(account.waited(100, 30, {}, false), 0);
}

}  // namespace
}  // namespace proflens
