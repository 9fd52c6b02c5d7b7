#include <optional>

#include "memory/inspector.h"
#include "profile/collector.h"
#include "profile/operator_profile.h"
#include "profile/stack_profile.h"
#include "resident/resident_profile.h"
#include "tracer/thread_tracer.h"

namespace proflens {

// One call into the accountant: where it comes from, and who pays for it.
class Accountant::Event {
 public:
  enum Kind { kGrows = 1, kLarge = 2, kForOwner = 4 };

  static int kind_of(int64_t change) {
    return (change > 0 ? kGrows : 0) | (std::abs(change) >= kLargeSize ? kLarge : 0);
  }

  Event(Accountant& accountant, int kind) : accountant_(accountant) {
    if (accountant.sampled_ || kind & kLarge) {
      lock_.emplace();
      recording_ = collector.slots[accountant.slot()].recording;
    }
    accountant.sampled_ ? locate_by_stack(kind) : locate_by_tracer(kind);
  }

  // Comes after the tracker has heard of it.
  void charge(int device, int64_t change, int64_t allocated) {
    if (own_) {
      Account& account = own_->accounts[device];
      account.add(change);
      account.allocated += allocated - std::max<int64_t>(change, 0);
      if (change > 0) own_->overhead += accountant_.allocation_cost_;
    }
    if (change < 0 && !accountant_.sampled_) accountant_.note_release(device, change);
    if (change < 0 && returned_) stacks_[0]->memory.charge_release(*recording_, *returned_, device, change);
    if (for_owner_) accountant_.charge_owner(device, change, allocated);
    for (StackProfile::Followed* thread : stacks_) {
      if (thread) thread->memory.charge(*recording_, device, change, allocated);
    }
  }
  void charge(int device, int64_t change) { charge(device, change, std::max<int64_t>(change, 0)); }

  // Null unless the collector's lock is held, as it is under sampling and for a large block.
  ResidentProfile* resident() const {
    return recording_ && recording_->stacks ? recording_->stacks->resident.get() : nullptr;
  }

  // Where there is a resident(). Under tracing it is read only now.
  uint32_t stack() {
    StackProfile::Followed *own = stacks_[0], *owner = stacks_[1];
    if (!accountant_.sampled_ && !(own = recording_->stacks->locate_own()))
      owner = recording_->stacks->locate_owner();
    StackProfile::Followed* thread = own && (!owner || own->stack.entry().user_line) ? own : owner;
    return thread ? thread->stack.entry().id : 0;
  }

  Site site;

 private:
  void locate_by_tracer(int kind) {
    own_ = accountant_.traced_counters();
    for_owner_ = kind & kForOwner || (host.runs_python() ? on_autograd_thread() : !own_);
    if (for_owner_ && !host.runs_python()) own_ = nullptr;
    if (own_) site = {own_->line, own_->node};
    if (for_owner_ && !site.line) site = {accountant_.owner_->line, accountant_.owner_->node};
    const OpenFrame* open =
        own_ && recording_ && recording_->epoch() == own_->epoch ? own_->tracer->frames.top() : nullptr;
    if (!open || !open->line) return;
    site.run = open->line->hits + 1;
    if (kind & kGrows) site.instruction = info_host.instruction_of(open->frame);
  }

  void locate_by_stack(int kind) {
    if (!recording_ || !recording_->options.sampled_memory) return;
    // Quick steps make hundreds of small tensors. Which of torch's functions made one can do without a look.
    bool needs_only_line = !(kind & kLarge) && is_in_untimed_pass(accountant_.slot());
    StackProfile::Followed* unmoved = needs_only_line ? recording_->stacks->own_on_same_line() : nullptr;
    StackProfile::Followed *own = unmoved ? unmoved : recording_->stacks->locate_own(), *owner = nullptr;
    if (own && !unmoved && !(kind & kGrows)) returned_ = recording_->stacks->returned_call(*own);
    if ((for_owner_ = !own || kind & kForOwner || on_autograd_thread()))
      owner = recording_->stacks->locate_owner();
    if (owner == own && own) owner = nullptr, for_owner_ = false;
    stacks_[0] = own, stacks_[1] = owner;
    if (own) site = own->site();
    if (owner && !site.line) site = owner->site();
    if (!own) return;
    ThreadCounters* counters = locals.thread ? &locals.thread->counters[accountant_.slot()] : nullptr;
    if (counters && counters->epoch == recording_->epoch()) own_ = counters;
    if (!(kind & kGrows)) return;
    if (kind & kLarge) site.instruction = own->stack.user_instruction();
    if (auto count = recording_->count_operations.get(); count && own_)
      own_->mark_operations(count(), own->stack.operation_line());
    if (recording_->inspector && !unmoved) recording_->inspector->before_growth(own->stack);
  }

  Accountant& accountant_;
  std::optional<CollectorLock> lock_;
  Recording* recording_ =
      nullptr;  // known only under the lock, since it may be destroyed once it has stopped
  ThreadCounters* own_ = nullptr;
  StackProfile::Followed* stacks_[2] = {};
  const StackEntry* returned_ = nullptr;  // the call whose variables are dying
  bool for_owner_ = false;
};

void Accountant::open(Recording& recording) {
  const Options& options = recording.options;
  epoch_ = recording.epoch();
  allocation_cost_ = options.costs.allocation;
  owner_ = &this_thread().counters[slot()];
  sampled_ = options.sampled_memory;
  arenas_shrank_ = false;
  arena_refills_ = 0;
  small_listed_ = 0;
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
  charge_owner(kCpu, change, std::max<int64_t>(change, 0));
  return owner_->line;
}

void Accountant::charge_owner(int device, int64_t change, int64_t allocated) {
  DeviceCounters& counters = tracker.counters(device);
  int64_t net = counters.helper_net.fetch_add(change, std::memory_order_relaxed) + change;
  if (allocated) counters.helper_allocated.fetch_add(allocated, std::memory_order_relaxed);
  if (change > 0) raise_maximum(counters.helper_high, net);
}

void Accountant::count_batch(int64_t change, int64_t allocated) {
  Event event(*this, change > 0 ? Event::kGrows : 0);
  tracker.count(change, event.site.line);
  event.charge(kCpu, change, allocated);
  if (ResidentProfile* resident = event.resident()) resident->count_small(change, event.stack());
}

void Accountant::count_arena(const void* arena, int64_t change) {
  Event event(*this, sampled_ ? (change > 0 ? Event::kGrows : 0) : Event::kLarge);
  if (ResidentProfile* resident = event.resident())
    resident->count_arena(uintptr_t(arena), change, event.stack());
  if (!sampled_) return;
  tracker.count_under_gil(change, event.site.line);
  event.charge(kCpu, change);
  if (change > 0 && arenas_shrank_) arena_refills_ += 1;
  arenas_shrank_ = change < 0;
}

std::optional<int64_t> Accountant::small_heap() {
  return sampled_ ? std::nullopt : std::optional(tracker.counters(kCpu).level.small() + small_listed_);
}

void Accountant::count_resident(Event& event, const void* address, int64_t change) {
  bool is_small = std::abs(change) < kLargeSize;
  if (is_small && !sampled_) return void(small_listed_.fetch_add(change, std::memory_order_relaxed));
  ResidentProfile* resident = event.resident();
  if (!resident) return;
  if (is_small) return resident->count_small(change, event.stack());
  change > 0 ? resident->add_block(uintptr_t(address), change, event.stack())
             : resident->remove_block(uintptr_t(address), -change, event.stack());
}

void Accountant::add(const void* address, int64_t size, int64_t reused) {
  Event event(*this, Event::kind_of(size));
  count_resident(event, address, size);
  if (int64_t missed = tracker.add(uintptr_t(address), size, event.site)) event.charge(kCpu, -missed);
  event.charge(kCpu, size, std::max<int64_t>(size - reused, 0));
}

void Accountant::count_as_reused(int64_t size) {
  if (ThreadCounters* own = traced_counters()) own->accounts[kCpu].allocated -= size;
}

bool Accountant::remove(const void* address, int64_t older_size) {
  int64_t known_size = older_size ? older_size : tracker.size_of(uintptr_t(address));
  Event event(*this, Event::kind_of(-known_size));
  count_resident(event, address, -known_size);
  std::optional<int64_t> size = tracker.remove(uintptr_t(address), event.site);
  event.charge(kCpu, -size.value_or(older_size));
  return size.has_value();
}

void Accountant::map(uintptr_t start, size_t size) {
  Event event(*this, Event::kind_of(size));
  tracker.map(start, size, event.site);
  event.charge(kCpu, size);
}

bool Accountant::unmap(uintptr_t start, size_t size) {
  if (!tracker.is_mapped(start, size)) return false;
  Event event(*this, Event::kLarge);
  event.charge(kCpu, -tracker.unmap(start, size, event.site));
  return true;
}

void Accountant::report(int gpu, const void* address, int64_t change, int64_t level, int64_t reserved,
                        int64_t churn, bool for_owner) {
  if (address) announce(gpu, change);
  Event event(*this, Event::kind_of(change) | (for_owner ? Event::kForOwner : 0));
  int device = tracker.report(gpu, uintptr_t(address), change, level, reserved, event.site);
  if (device >= 0) event.charge(device, change, std::max<int64_t>(change, 0) + churn);
}

void Accountant::fail(int gpu, int64_t size, bool for_owner) {
  tracker.fail(gpu, size, Event(*this, for_owner ? Event::kForOwner : 0).site);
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
