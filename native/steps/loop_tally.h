// What a training loop has spent, by what it went to.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "platform/clock.h"

namespace proflens {

// The phases of a step, what lies outside steps, and some figures beside them. All are ticks, but the last.
enum Spent : int {
  kInput,
  kForward,
  kBackward,
  kOptimizer,
  kCommunication,
  kOther,
  kEvaluation,
  kCheckpoint,
  kCompile,
  kEvaluationInput,  // a part of kEvaluation
  kCollecting,       // garbage, in any phase
  kSamples,          // in the batches of a DataLoader
  kFigures
};
constexpr int kPhases = kOther + 1;

struct LoopTally : std::array<int64_t, kFigures> {
  LoopTally() { fill(0); }

  LoopTally& operator+=(const LoopTally& more) {
    for (int i = 0; i < kFigures; ++i) (*this)[i] += more[i];
    return *this;
  }
  LoopTally operator-(const LoopTally& earlier) const {
    LoopTally change;
    for (int i = 0; i < kFigures; ++i) change[i] = (*this)[i] - earlier[i];
    return change;
  }
  Ticks in_phases() const {
    Ticks sum = 0;
    for (int phase = 0; phase < kPhases; ++phase) sum += (*this)[phase];
    return sum;
  }
};

// Sampled time, by the id of its stack.
struct StackTimes : std::map<uint32_t, Ticks> {
  void add(const StackTimes& more) {
    for (auto [stack, time] : more) (*this)[stack] += time;
  }
  void take(StackTimes& from) { add(from), from.clear(); }
};

}  // namespace proflens
