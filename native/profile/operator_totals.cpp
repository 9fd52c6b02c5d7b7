#include "profile/operator_totals.h"

#include "support/hash.h"

namespace proflens {
namespace {

double weight_of_sample(const OperatorSite& site) {
  int64_t sampled = site.sampled;
  return sampled ? double(site.untimed) / sampled : 0;
}

void begin_sample(OperatorSite& site, uint32_t round) {
  site.round = round;
  if (!site.sampled) return;  // the calls so far wait for this one
  double weight = weight_of_sample(site);
  site.untimed = site.sampled = 0;
  for (OperatorRow* row : site.sample) {
    row->settled.add(row->sample, weight);
    row->sample = {};
    row->is_in_sample = false;
  }
  site.sample.clear();
}

}  // namespace

OperatorFigures<double> OperatorRow::estimate() const {
  OperatorFigures<double> sum;
  sum.add(settled);
  sum.add(sample, weight_of_sample(*site));
  return sum;
}

void OperatorTotals::add(OperatorSite& site, uint32_t round, OperatorRow* by_place, OperatorRow* by_shapes,
                         const OperatorFigures<double>& call) {
  bool joins_sample = round != kNoRound || site.round == kNoRound;
  if (joins_sample && (round != site.round || round == kNoRound)) begin_sample(site, round);
  OperatorFigures<double> usual = call;
  if (by_shapes) {
    by_shapes->least_self = std::min(by_shapes->least_self, call.self);
    if (call.calls) by_shapes->least_time = std::min(by_shapes->least_time, call.time);
    // A call that took longer was warming up, or lost its core. It counts, but only for itself.
    usual.self = std::min(call.self, kUsualFactor * by_shapes->least_self + usual_slack_);
    usual.time = std::min(call.time, kUsualFactor * by_shapes->least_time + usual_slack_);
  }
  for (OperatorRow* row : {by_place, by_shapes}) {
    if (!row) continue;
    row->timed_calls += call.calls;
    row->settled.add(call);
    if (!joins_sample) continue;
    row->sample.add(usual);
    if (!std::exchange(row->is_in_sample, true)) site.sample.push_back(row);
  }
  site.sampled += joins_sample;
}

OperatorSite& OperatorTotals::add_site(const void* address) {
  return *(sites_by_address_[uintptr_t(address)] = &sites_.append([](OperatorSite&) {}));
}

OperatorRow& OperatorTotals::place_row(OperatorSite& site, const Text& name, uint32_t line, uint32_t node,
                                       bool backward) {
  uint64_t key = hash_of({uintptr_t(&site), uintptr_t(&name), uint64_t(line) << 32 | node, backward});
  if (OperatorRow** known = rows_.find(key)) return **known;
  if (by_place.size() >= kMostPlaces && (line || node)) return place_row(site, name, 0, 0, backward);
  return *(rows_[key] = &by_place.append([&](OperatorRow& row) {
    row.site = &site, row.name = &name, row.line = line, row.node = node, row.backward = backward;
  }));
}

}  // namespace proflens
