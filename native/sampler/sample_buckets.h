// Samples over time, in bounded memory. When the buckets are full, neighbours merge: old ones first, so that
// the recent past stays the sharpest. Their sum is always the whole run.
#pragma once

#include <vector>

#include "sampler/states.h"
#include "support/flat_map.h"

namespace proflens {

class SampleBuckets {
 public:
  struct Entry {
    uint32_t stack, node;
    State state;
    uint32_t samples;
    Ticks time, critical;
  };

  struct Bucket {
    Ticks start, end;
    std::vector<Entry> entries;
  };

  static constexpr size_t kMostBuckets = 256, kMostEntries = 24'000;

  SampleBuckets(Ticks start, Ticks narrowest) : narrowest_(narrowest), buckets_{{start, start}} {}

  // Begins the tick that ends at `time`. Returns how long it is.
  Ticks advance(Ticks time);
  void add(const Entry& entry);
  const std::vector<Bucket>& buckets() const { return buckets_; }

 private:
  static void add_to(Bucket& bucket, FlatMap<uint32_t>& positions, const Entry& entry);
  void merge_one_pair();

  const Ticks narrowest_;
  std::vector<Bucket> buckets_;
  FlatMap<uint32_t> positions_;  // in the last bucket, from 1
  size_t closed_entries_ = 0;
};

}  // namespace proflens
