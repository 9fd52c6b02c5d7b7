#include <thread>

#include "tests/scripted_recording.h"

namespace proflens {
namespace {

class TracedMemoryTest : public ScriptedRecording {
 protected:
  TracedMemoryTest() {
    options.cpu_memory = true;
    start();
  }
};

TEST_F(TracedMemoryTest, ALineAndItsCallersHaveWhatItAllocated) {
  enter("main");
  run_line(1), allocate(1, 1000);
  run_line(2);
  enter("work");
  run_line(5), allocate(2, 500), release(2), allocate(2, 200);
  leave();
  run_line(3), release(1);
  leave();
  EXPECT_EQ(allocated_net_peak_rise(line(5)), (Figures{700, 200, 1500, 500}));
  EXPECT_EQ(allocated_net_peak_rise(line(2)), (Figures{700, 200, 1500, 500}));
  EXPECT_EQ(allocated_net_peak_rise(line(3)), (Figures{0, -1000, 1200, 0}));
  EXPECT_EQ(allocated_net_peak_rise(node("main")), (Figures{1700, 200, 1500, 1500}));
  EXPECT_EQ(allocated_net_peak_rise(function("main")), (Figures{1700, 200, 1500, 1500}));
}

TEST_F(TracedMemoryTest, ARiseIsThatOfOneRunOfALine) {
  enter("main");
  for (uintptr_t pass : {1, 2, 3}) run_line(1), run_line(2), allocate(pass, 100);
  leave();
  EXPECT_EQ(allocated_net_peak_rise(line(2)), (Figures{300, 300, 300, 100}));
}

TEST_F(TracedMemoryTest, AThreadWithoutPythonCodeWorksForTheLineThatIsRunning) {
  enter("main");
  run_line(1);
  std::thread([&] { runs_python = false, allocate(1, 400), release(1); }).join();
  std::thread([&] { allocate(2, 30); }).join();  // one of the program's own, which is not measured
  leave();
  EXPECT_EQ(allocated_net_peak_rise(line(1)), (Figures{400, 0, 400, 400}));
}

}  // namespace
}  // namespace proflens
