#include "resident/history.h"

#include <algorithm>

namespace proflens {

bool Moment::gives_way_to(int64_t other_level, int64_t other_idle) const {
  int64_t little = level / 64;
  if (std::abs(other_level - level) > little) return other_level > level;
  return std::abs(other_idle - idle) > little ? other_idle < idle : other_level >= level;
}

void ResidentHistory::extend(Bucket& bucket, Bucket&& later) {
  Moment& better =
      bucket.moment.gives_way_to(later.moment.level, later.moment.idle) ? later.moment : bucket.moment;
  const Bucket& higher = later.high >= bucket.high ? later : bucket;
  bucket = {bucket.index,     std::min(bucket.low, later.low),
            higher.high,      later.last,
            higher.shared,    higher.mapped,
            higher.inherited, higher.own_shared,
            std::move(better)};
}

Moment& ResidentHistory::add(Ticks time, const ResidentSize& size, const Sharing& sharing) {
  while (time - start_ >= kMostBuckets * width_) halve();
  int64_t level = size.held(), index = std::max<Ticks>(time - start_, 0) / width_;
  Bucket reading{index,
                 level,
                 level,
                 level,
                 size.shared,
                 size.mapped,
                 sharing.inherited,
                 int64_t(size.shared * sharing.shared_share)};
  if (!buckets_.empty() && buckets_.back().index >= index) {
    extend(buckets_.back(), std::move(reading));
  } else {
    buckets_.push_back(std::move(reading));
  }
  return buckets_.back().moment;
}

void ResidentHistory::revise_sharing(Ticks since, double shared_share) {
  for (auto at = buckets_.rbegin(); at != buckets_.rend() && start_ + (at->index + 1) * width_ > since; ++at)
    at->own_shared = std::min<int64_t>(at->own_shared, at->shared * shared_share);
}

void ResidentHistory::halve() {
  width_ *= 2;
  std::vector<Bucket> merged;
  for (Bucket& bucket : buckets_) {
    bucket.index /= 2;
    bool joins = !merged.empty() && merged.back().index == bucket.index;
    joins ? extend(merged.back(), std::move(bucket)) : merged.push_back(std::move(bucket));
  }
  buckets_ = std::move(merged);
}

}  // namespace proflens
