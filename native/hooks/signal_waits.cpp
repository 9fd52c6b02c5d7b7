// A program that waits for SIGURG, or asks whether it is pending, must never get the sampler's.
#include <signal.h>

#include <iterator>

#include "hooks/wrappers.h"
#include "sampler/cpu_signal.h"

namespace proflens {
namespace {

struct {
  int (*sigwait)(const sigset_t*, int*);
  int (*sigwaitinfo)(const sigset_t*, siginfo_t*);
  int (*sigtimedwait)(const sigset_t*, siginfo_t*, const timespec*);
  int (*signalfd)(int, const sigset_t*, int);
  int (*sigpending)(sigset_t*);
} real;

int on_sigwait(const sigset_t* set, int* number) {
  return cpu_signal::give_up_if(set), real.sigwait(set, number);
}

int on_sigwaitinfo(const sigset_t* set, siginfo_t* info) {
  return cpu_signal::give_up_if(set), real.sigwaitinfo(set, info);
}

int on_sigtimedwait(const sigset_t* set, siginfo_t* info, const timespec* timeout) {
  return cpu_signal::give_up_if(set), real.sigtimedwait(set, info, timeout);
}

int on_signalfd(int file, const sigset_t* set, int flags) {
  return cpu_signal::give_up_if(set), real.signalfd(file, set, flags);
}

int on_sigpending(sigset_t* set) {
  if (real.sigpending(set) == 0) cpu_signal::give_up_if(set);
  return real.sigpending(set);
}

Patch patches[] = {
    make_patch("sigwait", on_sigwait, real.sigwait),
    make_patch("sigwaitinfo", on_sigwaitinfo, real.sigwaitinfo),
    make_patch("sigtimedwait", on_sigtimedwait, real.sigtimedwait),
    make_patch("signalfd", on_signalfd, real.signalfd),
    make_patch("sigpending", on_sigpending, real.sigpending),
};

}  // namespace

void hook_signal_waits() {
  static bool hooked = (add_patches(patches, std::size(patches)), true);
  (void)hooked;
}

}  // namespace proflens
