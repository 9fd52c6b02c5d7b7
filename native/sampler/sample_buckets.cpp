#include "sampler/sample_buckets.h"

#include <algorithm>

namespace proflens {
namespace {

constexpr size_t kFewestBuckets = 8;  // however many stacks there are

}  // namespace

Ticks SampleBuckets::advance(Ticks time) {
  Ticks last = buckets_.back().end;
  Ticks width =
      std::clamp((last - buckets_.front().start) / Ticks{kMostBuckets}, narrowest_, 100 * narrowest_);
  if (last - buckets_.back().start >= width) {
    closed_entries_ += buckets_.back().entries.size();
    buckets_.back().entries.shrink_to_fit();
    while (buckets_.size() >= kMostBuckets ||
           (closed_entries_ > kMostEntries && buckets_.size() > kFewestBuckets))
      merge_one_pair();
    buckets_.push_back({last, last});
    positions_ = {};
  }
  buckets_.back().end = std::max(time, last);
  return buckets_.back().end - last;
}

void SampleBuckets::add(const Entry& entry) { add_to(buckets_.back(), positions_, entry); }

void SampleBuckets::add_to(Bucket& bucket, FlatMap<uint32_t>& positions, const Entry& entry) {
  uint32_t& position = positions[uint64_t(entry.stack) << 34 | uint64_t(entry.node) << 4 | int(entry.state)];
  if (!position) {
    bucket.entries.push_back(entry);
    position = bucket.entries.size();
    return;
  }
  Entry& sum = bucket.entries[position - 1];
  sum.samples += entry.samples;
  sum.time += entry.time;
  sum.critical += entry.critical;
}

// The pair that is narrowest for its age.
void SampleBuckets::merge_one_pair() {
  Ticks end = buckets_.back().end, least_age = (end - buckets_.front().start) / 16 + 1;
  auto cost = [&](size_t i) {
    return double(buckets_[i + 1].end - buckets_[i].start) / double(end - buckets_[i + 1].end + least_age);
  };
  size_t best = 0;
  for (size_t i = 1; i + 1 < buckets_.size(); ++i) best = cost(i) < cost(best) ? i : best;

  Bucket merged{buckets_[best].start, buckets_[best + 1].end};
  FlatMap<uint32_t> positions;
  for (size_t i : {best, best + 1}) {
    closed_entries_ -= buckets_[i].entries.size();
    for (const Entry& entry : buckets_[i].entries) add_to(merged, positions, entry);
  }
  closed_entries_ += merged.entries.size();
  merged.entries.shrink_to_fit();
  buckets_[best] = std::move(merged);
  buckets_.erase(buckets_.begin() + best + 1);
}

}  // namespace proflens
