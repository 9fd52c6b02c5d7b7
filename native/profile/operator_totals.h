// What one thread's operators add up to. Only that thread writes; the log's thread reads at any time.
//
// Every call is counted, at the place in torch's code from which it is dispatched, which is nearly always
// one operator's own. A call that is not timed is taken to be like those of the last timed round at that
// site. So counts are exact, and what was measured is never scaled.
#pragma once

#include <limits>
#include <vector>

#include "platform/clock.h"
#include "support/arena.h"
#include "support/flat_map.h"
#include "support/own_heap.h"

namespace proflens {

template <typename Number>
struct OperatorFigures {
  Number calls{}, time{}, self{}, bytes{};

  template <typename Other>
  void add(const OperatorFigures<Other>& other, double weight = 1) {
    calls += other.calls * weight, time += other.time * weight;
    self += other.self * weight, bytes += other.bytes * weight;
  }
};

struct OperatorRow;

struct OperatorSite {
  Shared<int64_t> untimed, sampled;  // calls since the sample began, and calls in it
  int64_t calls = 0;
  uint32_t round = 0;  // of the sample
  bool multiplies = false, needs_output = false;
  std::vector<OperatorRow*> sample;
};

// An operator's calls from one site: under one line, module and phase, or else with one list of shapes.
struct OperatorRow {
  const OperatorSite* site = nullptr;
  const Text* name = nullptr;
  uint32_t line = 0, node = 0;
  bool backward = false;
  Text shapes;

  Shared<int64_t> timed_calls;
  OperatorFigures<Shared<double>> settled, sample;
  bool is_in_sample = false;
  double least_time = std::numeric_limits<double>::max(), least_self = least_time;

  OperatorFigures<double> estimate() const;
};

class OperatorTotals {
 public:
  // A call has two rows, of which it may lack either. One that is not of the round is an exception, such as
  // the first at its site, and stands for others only until there is a better sample.
  void add(OperatorSite& site, uint32_t round, OperatorRow* by_place, OperatorRow* by_shapes,
           const OperatorFigures<double>& call);

  OperatorSite& site(const void* address) {
    OperatorSite** known = sites_by_address_.find(uintptr_t(address));
    return PROFLENS_LIKELY(known) ? **known : add_site(address);
  }
  OperatorRow& place_row(OperatorSite& site, const Text& name, uint32_t line, uint32_t node, bool backward);
  // Null when the table is full. `describe` makes the text for a new row.
  template <typename Describe>
  OperatorRow* shapes_row(OperatorSite& site, const Text& name, uint64_t key, Describe describe) {
    if (OperatorRow** known = rows_.find(key)) return *known;
    if (by_shapes.size() >= kMostShapes) return nullptr;
    return rows_[key] = &by_shapes.append(
               [&](OperatorRow& row) { row.site = &site, row.name = &name, row.shapes = describe(); });
  }

  static constexpr uint32_t kNoRound = 0;

  Arena<OperatorRow, 64> by_place, by_shapes;

 private:
  static constexpr size_t kMostPlaces = 32768, kMostShapes = 4096;
  static constexpr double kUsualFactor = 4;

  OperatorSite& add_site(const void* address);

  const double usual_slack_ = 10'000 / nanoseconds_per_tick();
  Arena<OperatorSite, 64> sites_;
  FlatMap<OperatorSite*> sites_by_address_;
  FlatMap<OperatorRow*> rows_;
};

}  // namespace proflens
