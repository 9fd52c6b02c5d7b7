#include "memory/loop_samples.h"

#include <algorithm>

namespace proflens {
namespace {

constexpr size_t kFewestSamples = 7, kFewestForResizing = 14, kFewestToForgive = 5, kMostSamples = 32;
constexpr double kLeastPerPass = 1024, kLeastSmallPerPass = 100, kLeastInAll = 64 << 10;
constexpr int64_t kStrayBlocks = 6;
constexpr int64_t kLeastHidden = 8 << 20;  // pools take and return less than this at will

Tally tally_of(const Census& census, const Census::Entry& wanted) {
  auto key = [](const Census::Entry& entry) { return std::pair(entry.device, entry.line); };
  auto found = std::lower_bound(census.lines.begin(), census.lines.end(), wanted,
                                [&](auto& one, auto& other) { return key(one) < key(other); });
  return found != census.lines.end() && key(*found) == key(wanted) ? found->tally : Tally();
}

}  // namespace

size_t LoopSamples::edge_index(int number) const {
  size_t last = samples_.size() - 1, first = last / 2;
  return first + (last - first) * number / 3;
}

// In each of the three parts, and in the last at no less than half the rate of the first.
template <typename Read>
bool LoopSamples::keeps_rising(Read read) const {
  auto rate = [&](int part) {
    return double(read(edge(part + 1)) - read(edge(part))) / (edge(part + 1).pass - edge(part).pass);
  };
  return rate(0) > 0 && rate(1) > 0 && rate(2) >= rate(0) / 2;
}

template <typename Read>
double LoopSamples::per_pass(Read read) const {
  return double(read(edge(3)) - read(edge(0))) / (edge(3).pass - edge(0).pass);
}

// An inner loop that fills and empties can seem to rise when it is sampled out of step. Then none of
// the earlier blocks is left.
bool LoopSamples::survive(AllocationTracker& tracker, const Census::Entry& entry) const {
  int64_t left = 0, added = tally_of(edge(2).census, entry).count - tally_of(edge(0).census, entry).count;
  for (const LiveBlock& block : tracker.born_after(first_serial(), entry.line)) {
    left += block.device == entry.device && block.serial <= edge(2).census.serial;
  }
  return 2 * left >= added;
}

// Counts are judged before bytes, because batches of random size make the bytes noisy.
void LoopSamples::judge_line(AllocationTracker& tracker, const Census::Entry& entry) {
  auto count = [&](const Sample& sample) { return tally_of(sample.census, entry).count; };
  auto bytes = [&](const Sample& sample) { return tally_of(sample.census, entry).bytes; };
  double rate = per_pass(bytes);
  if (rate < kLeastPerPass || rate * last_pass() < kLeastInAll) return;
  if (keeps_rising(count)) {
    if (survive(tracker, entry)) rises_.push_back({Signal::kBlocks, entry.device, entry.line, rate});
    return;
  }
  // A few come and go, such as the batch that a loader has fetched ahead, which the last pass lacks.
  bool is_steady = std::abs(count(edge(3)) - count(edge(0))) <= kStrayBlocks;
  if (samples_.size() < kFewestForResizing || !is_steady || !keeps_rising(bytes)) return;
  for (size_t index = 1; index < samples_.size(); ++index) {
    if (bytes(samples_[index]) < bytes(samples_[index - 1]) - rate / 8) return;
  }
  rises_.push_back({Signal::kResized, entry.device, entry.line, rate});
}

void LoopSamples::sample(AllocationTracker& tracker, Census census, int64_t hidden, int64_t pass) {
  samples_.push_back({pass, nanoseconds(CLOCK_MONOTONIC), hidden, std::move(census)});
  if (samples_.size() > kMostSamples) {
    for (size_t index = 2; index < samples_.size(); index += 2)
      samples_[index / 2] = std::move(samples_[index]);
    samples_.resize((samples_.size() + 1) / 2);
    stride_ *= 2;
  }
  rises_.clear();
  if (samples_.size() < kFewestSamples) return;
  for (const Census::Entry& entry : samples_.back().census.lines) judge_line(tracker, entry);
  if (double rate = small_per_pass(); rate >= kLeastSmallPerPass) {
    rises_.push_back({Signal::kSmall, kCpu, 0, rate});
  }
  auto of_hidden = [](const Sample& sample) { return sample.hidden; };
  if (hidden - edge(0).hidden >= kLeastHidden && keeps_rising(of_hidden))
    rises_.push_back({Signal::kHidden, kCpu, 0, per_pass(of_hidden)});
}

double LoopSamples::passes_per_second() const {
  return 1e9 * (edge(3).pass - edge(0).pass) / std::max<int64_t>(edge(3).time_ns - edge(0).time_ns, 1);
}

// One garbage collection can free more than a slow leak has added, so a single fall is forgiven.
double LoopSamples::small_per_pass() const {
  auto small = [](const Sample& sample) { return sample.census.small_level; };
  if (keeps_rising(small) && per_pass(small) > 0) return per_pass(small);
  std::vector<double> rates;
  for (size_t index = edge_index(0) + 1; index < samples_.size(); ++index) {
    const Sample &before = samples_[index - 1], &after = samples_[index];
    rates.push_back(double(small(after) - small(before)) / (after.pass - before.pass));
  }
  std::sort(rates.begin(), rates.end());
  double median = rates[rates.size() / 2];
  return rates.size() >= kFewestToForgive && rates[1] >= median / 2 ? median : 0;
}

}  // namespace proflens
