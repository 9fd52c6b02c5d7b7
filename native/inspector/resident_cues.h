// When resident memory calls for a look. No hook announces a private allocator's growth, so the sampler does.
// It needs the collector's lock.
#pragma once

#include <algorithm>
#include <utility>

#include "memory/inspector.h"

namespace proflens {

class ResidentCues {
 public:
  // The line that makes a peak stores its result only afterwards, so each survey is followed by a few more.
  enum class Survey { kNone, kAtHigh, kAfterwards };

  // Returns whether to ask for a safe point. One that does not come is asked for again, ever more rarely.
  bool note(const ResidentParts& resident, int64_t time_ns) {
    if (!high_) surveyed_ = high_ = resident.all;
    bool is_news = false;
    if (resident.hidden - hidden_ >= std::max(kLeastStep, hidden_ / 256))
      hidden_ = resident.hidden, has_grown_ = is_news = true;
    // An arena that fills slowly is announced only once for each MiB.
    if (std::exchange(hooks_saw_growth_, false) || resident.all - high_ >= kLeastStep / 2)
      crept_from_ = std::max(high_, resident.all);
    if (resident.all - crept_from_ >= kLeastStep / 8) crept_from_ = resident.all, has_grown_ = is_news = true;
    if (resident.all > high_) high_ = resident.all, high_at_ = time_ns;
    int64_t rise = high_ - surveyed_;
    bool has_levelled = time_ns - high_at_ >= kPause && rise >= high_ / 50;
    bool is_still_high = resident.all >= high_ - high_ / 8;
    Survey wanted = rise >= kLeastRise && (has_levelled || rise >= surveyed_ / 6) ? Survey::kAtHigh
                    : time_ns >= follow_up_at_ && is_still_high                   ? Survey::kAfterwards
                                                                                  : Survey::kNone;
    if (wanted != Survey::kNone && survey_ != Survey::kAtHigh)
      is_news |= std::exchange(survey_, wanted) != wanted;
    ticks_waited_ = is_news ? 0 : ticks_waited_ + 1;
    return has_any() && (ticks_waited_ < 64 || ticks_waited_ % 64 == 0);
  }

  void note_hooked_growth() { hooks_saw_growth_ = true; }
  bool has_any() const { return has_grown_ || survey_ != Survey::kNone; }
  bool take_growth() { return std::exchange(has_grown_, false); }

  Survey take_survey(int64_t time_ns) {
    if (survey_ == Survey::kAtHigh) surveyed_ = high_, follow_ups_ = 0;
    if (survey_ != Survey::kNone)
      follow_up_at_ = follow_ups_ < kFollowUps ? time_ns + (kPause << 2 * follow_ups_++) : INT64_MAX;
    return std::exchange(survey_, Survey::kNone);
  }

 private:
  static constexpr int64_t kLeastStep = 1 << 20, kLeastRise = 16 << 20;
  static constexpr int kFollowUps = 4;
  static constexpr int64_t kPause = 10'000'000;  // nanoseconds

  int64_t hidden_ = 0, crept_from_ = 0, high_ = 0, surveyed_ = 0;
  int64_t high_at_ = 0, follow_up_at_ = INT64_MAX, ticks_waited_ = 0;
  bool has_grown_ = false, hooks_saw_growth_ = true;
  int follow_ups_ = 0;
  Survey survey_ = Survey::kNone;
};

}  // namespace proflens
