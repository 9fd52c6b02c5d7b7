// Where in machine code a running thread is, which only the thread itself can tell.
//
// A timer on the thread's CPU clock sends it SIGURG, and the handler copies the instruction pointer. Such a
// timer fires as the thread returns from the kernel, so it interrupts no blocking call; and SIGURG is ignored
// by default, so a stray one is harmless. The signal is given up as soon as the program wants it.
#pragma once

#include <signal.h>

#include "sampler/interpreter_reader.h"

namespace proflens {

struct NativeSample {
  uintptr_t instruction;  // of the machine
  RawFrame frame;
  bool holds_gil;
  int weight;  // the milliseconds that it stands for
};

namespace cpu_signal {

// For the sampler's thread.
void start(const InterpreterReader& reader);
void follow(int system_id);
void slow_down(bool slow);  // a long run has samples enough, and each signal costs its thread
void forget(int system_id);
bool take(int system_id, NativeSample& sample);  // false if none has come since the last one
void check_handler();                            // gives up if a call that was not seen has replaced it
void stop();

bool is_given_up();  // on an old kernel, from the start
void reset_after_fork();

// For wrappers of the calls with which a program handles, or waits for, signals.
void give_up_if(int number);
void give_up_if(const sigset_t* numbers);
bool is_ours(const struct sigaction& action);

}  // namespace cpu_signal
}  // namespace proflens
