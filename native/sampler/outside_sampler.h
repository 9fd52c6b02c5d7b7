// One thread that samples other processes, for `attach`. They share one budget of CPU time, so a job of
// many processes is sampled less often, not at a higher cost.
#pragma once

#include <memory>

#include "profile/recording.h"
#include "sampler/sampler.h"

namespace proflens {

// The recording of another process. It is sampled from its creation until it is stopped or gone.
class Attachment {
 public:
  Attachment(std::unique_ptr<InterpreterReader> reader, const Options& options, Rules rules);
  ~Attachment() { stop(); }

  void stop();
  Recording& recording() { return *recording_; }
  bool reads_states() const { return !sampler_.troubles.no_states; }

 private:
  static void run(void*);

  const std::unique_ptr<InterpreterReader> reader_;
  const std::unique_ptr<Recording> recording_;
  Sampler sampler_;
};

}  // namespace proflens
