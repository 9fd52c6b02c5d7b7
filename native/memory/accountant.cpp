#include <optional>

#include "memory/inspector.h"
#include "profile/collector.h"
#include "tracer/thread_tracer.h"

namespace proflens {

// One call into the accountant: where it comes from, and who pays for it.
class Accountant::Event {
 public:
  // `growth` is what is about to be allocated, if anything.
  Event(Accountant& accountant, int64_t growth, bool for_owner = false) : accountant_(accountant) {
    own_ = accountant.traced_counters();
    for_owner_ = for_owner || (!own_ && !host.runs_python());
    if (for_owner_ && !host.runs_python()) own_ = nullptr;
    if (own_) locate_by_tracer(growth);
    if (for_owner_ && !site.line) site = {accountant.owner_->line, accountant.owner_->node};
  }

  void charge(int device, int64_t change, int64_t allocated) {
    if (own_) {
      Account& account = own_->accounts[device];
      account.add(change);
      account.allocated += allocated - std::max<int64_t>(change, 0);
      if (change > 0) own_->overhead += accountant_.allocation_cost_;
    }
    if (for_owner_) accountant_.charge_owner(device, change);
  }
  void charge(int device, int64_t change) { charge(device, change, std::max<int64_t>(change, 0)); }

  Site site;

 private:
  void locate_by_tracer(int64_t growth) {
    site = {own_->line, own_->node};
    // The tracer may be destroyed once the recording has stopped.
    if (growth && growth < kLargeSize) return;
    CollectorLock lock;
    Recording* recording = collector.slots[accountant_.slot()].recording;
    const OpenFrame* open =
        recording && recording->epoch() == own_->epoch ? own_->tracer->frames.top() : nullptr;
    if (!open || !open->line) return;
    site.run = open->line->hits + 1;
    if (growth) site.instruction = info_host.instruction_of(open->frame);
  }

  Accountant& accountant_;
  ThreadCounters* own_ = nullptr;
  bool for_owner_ = false;
};

void Accountant::open(Recording& recording) {
  const Options& options = recording.options;
  epoch_ = recording.epoch();
  allocation_cost_ = options.costs.allocation;
  owner_ = &this_thread().counters[slot()];
  sampled_ = options.sampled_memory;
  tracker.open({options.cpu_memory, options.gpu_memory, options.memory_events ? options.max_events : 0},
               recording.started_at);
  collector.counts_cpu.put(slot(), options.cpu_memory);
  collector.counts_gpu.put(slot(), options.gpu_memory);
  (sampled_ ? collector.samples_small : collector.traces_small).put(slot(), options.cpu_memory);
}

void Accountant::stop() {
  for (SlotSet* slots :
       {&collector.counts_cpu, &collector.counts_gpu, &collector.traces_small, &collector.samples_small}) {
    slots->put(slot(), false);
  }
  tracker.stop();
}

uint32_t Accountant::charge_helper(int64_t change) {
  if (host.runs_python()) return 0;  // an unmeasured thread of the program's own
  charge_owner(kCpu, change);
  return owner_->line;
}

void Accountant::charge_owner(int device, int64_t change) {
  DeviceCounters& counters = tracker.counters(device);
  int64_t net = counters.helper_net.fetch_add(change, std::memory_order_relaxed) + change;
  if (change > 0) {
    counters.helper_allocated.fetch_add(change, std::memory_order_relaxed);
    raise_maximum(counters.helper_high, net);
  }
}

void Accountant::count_batch(int64_t change, int64_t allocated) {
  Event event(*this, change > 0);
  tracker.count(change, event.site.line);
  event.charge(kCpu, change, allocated);
}

void Accountant::count_arena(int64_t change) {
  Event event(*this, change > 0);
  tracker.count_under_gil(change, event.site.line);
  event.charge(kCpu, change);
}

void Accountant::add(const void* address, int64_t size, int64_t reused) {
  Event event(*this, std::max<int64_t>(size, 1));
  if (int64_t missed = tracker.add(uintptr_t(address), size, event.site)) event.charge(kCpu, -missed);
  event.charge(kCpu, size, std::max<int64_t>(size - reused, 0));
}

void Accountant::count_as_reused(int64_t size) {
  if (ThreadCounters* own = traced_counters()) own->accounts[kCpu].allocated -= size;
}

bool Accountant::remove(const void* address, int64_t older_size) {
  Event event(*this, 0);
  std::optional<int64_t> size = tracker.remove(uintptr_t(address), event.site);
  event.charge(kCpu, -size.value_or(older_size));
  return size.has_value();
}

void Accountant::map(uintptr_t start, size_t size) {
  Event event(*this, size);
  tracker.map(start, size, event.site);
  event.charge(kCpu, size);
}

bool Accountant::unmap(uintptr_t start, size_t size) {
  if (!tracker.is_mapped(start, size)) return false;
  Event event(*this, 0);
  event.charge(kCpu, -tracker.unmap(start, size, event.site));
  return true;
}

void Accountant::report(int gpu, const void* address, int64_t change, int64_t level, int64_t reserved,
                        int64_t churn, bool for_owner) {
  if (address) announce(gpu, change);
  Event event(*this, std::max<int64_t>(change, 0), for_owner);
  int device = tracker.report(gpu, uintptr_t(address), change, level, reserved, event.site);
  if (device >= 0) event.charge(device, change, std::max<int64_t>(change, 0) + churn);
}

void Accountant::fail(int gpu, int64_t size, bool for_owner) {
  tracker.fail(gpu, size, Event(*this, 0, for_owner).site);
}

void Accountant::announce(int gpu, int64_t change) {
  if (std::abs(change) < kLargeSize) return;
  CollectorLock lock;
  Recording* recording = collector.slots[slot()].recording;
  Inspector* inspector = recording ? recording->inspector : nullptr;
  if (!inspector) return;
  change > 0 ? inspector->before_large_allocation(gpu, change)
             : inspector->before_large_release(gpu, -change);
}

}  // namespace proflens
