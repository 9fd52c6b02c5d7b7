#include "resident/resident_profile.h"

#include <algorithm>

#include "memory/allocation_tracker.h"
#include "support/own_bytes.h"

namespace proflens {
namespace {

constexpr int64_t kNarrowestBucket = 1'000'000;  // nanoseconds
constexpr int64_t kNotable = 256 << 10;
// Such a block always gets fresh pages from glibc, beside which a reading costs nothing.
constexpr int64_t kWorthAReading = 32 << 20;
constexpr size_t kMostHolders = 24;
constexpr int kLongestPause = 32;  // readings, in which a line that was growing may just have had no core

}  // namespace

std::unique_ptr<ResidentProfile> ResidentProfile::start(pid_t process, const StackTable& stacks,
                                                        AllocationTracker* tracker, Ticks time) {
  ResidentReader reader(process);
  std::optional<ResidentSize> size = clock_source == ClockSource::kManual ? std::nullopt : reader.read();
  return size ? std::make_unique<ResidentProfile>(process, stacks, tracker, time, reader, *size) : nullptr;
}

ResidentProfile::ResidentProfile(pid_t process, const StackTable& stacks, AllocationTracker* tracker,
                                 Ticks time, const ResidentReader& reader, const ResidentSize& size)
    : is_forked(proflens::is_forked(process)),
      stacks_(stacks),
      tracker_(tracker),
      reader_(reader),
      size_(size),
      highest_(size.high_water),
      holders_(size),
      history_(time, kNarrowestBucket / nanoseconds_per_tick()),
      lines_(stacks),
      own_bytes_at_start_(process ? std::nullopt : std::optional(own_bytes())),
      sharing_read_at_(time) {
  remember(true);
}

void ResidentProfile::add_block(uintptr_t address, int64_t size, uint32_t stack) {
  if (size >= kWorthAReading) read_at_event(stack);
  holders_.add(Held::kBlocks, address, size, stack);
}

void ResidentProfile::remove_block(uintptr_t address, int64_t size, uint32_t stack) {
  if (size >= kWorthAReading) read_at_event(stack);
  if (Specimen* specimen = holders_.specimen_at(address)) name(*specimen);
  holders_.remove(address, size, stack);
}

void ResidentProfile::count_arena(uintptr_t address, int64_t change, uint32_t stack) {
  change > 0 ? holders_.add(Held::kArenas, address, change, stack) : holders_.remove(address, -change, stack);
}

void ResidentProfile::name(Specimen& specimen) {
  auto info = tracker_ ? tracker_->info_of(specimen.address) : nullptr;
  if (info && (!info->name.empty() || !specimen.info)) specimen.info = std::move(info);
}

void ResidentProfile::read_at_event(uint32_t stack) {
  if (std::optional<ResidentSize> size = reader_.read()) account(*size, stack, Occasion::kEvent);
}

void ResidentProfile::stop(uint32_t running) {
  read_at_event(running);
  holders_.each_specimen([&](Specimen& specimen) { name(specimen), specimen.address = 0; });
}

int64_t ResidentProfile::charge(const ResidentSize& size, uint32_t running,
                                std::optional<int64_t> small_heap) {
  if (int64_t change = small_heap ? *small_heap - holders_.small_counted() : 0;
      std::abs(change) >= kLargeSize)
    holders_.count_small(change, running);
  return account(size, running, Occasion::kTick);
}

// Growth between two lines goes to the first if that was growing, so a bystander is never charged.
int64_t ResidentProfile::account(const ResidentSize& size, uint32_t running, Occasion occasion) {
  bool goes_on = growing_ && (occasion == Occasion::kEvent || !running ||
                              stacks_[growing_].root == stacks_[running].root);
  add_missed_peak(size, goes_on ? growing_ : running);
  int64_t change = size.held() - size_.held();
  bool grows = change >= kNotable;
  bool has_left = goes_on && (!running || stacks_[growing_].user_line != stacks_[running].user_line);
  uint32_t charged = goes_on && change > 0 && (has_left || !quiet_readings_) ? growing_ : running;
  if (grows) last_grower_ = charged;
  quiet_readings_ = grows ? 0 : std::min(quiet_readings_ + 1, kLongestPause);
  bool has_stopped = occasion == Occasion::kEvent || has_left;
  growing_ = has_stopped || quiet_readings_ == kLongestPause ? 0 : grows ? running : growing_;
  return settle(size, charged, has_stopped || quiet_readings_ == 1);
}

// The kernel's high-water mark shows a peak that came and went between two readings.
void ResidentProfile::add_missed_peak(const ResidentSize& size, uint32_t running) {
  int64_t known = std::max(highest_, size.held() + size.mapped);
  highest_ = std::max(known, size.high_water);
  ResidentSize missed = size_;
  missed.anonymous = size.high_water - std::max(size.shared + size.mapped, size_.shared + size_.mapped);
  if (size.high_water < known + 4 * kNotable || missed.anonymous <= std::max(size.anonymous, size_.anonymous))
    return;
  last_grower_ = running;
  settle(missed, running, true);
}

int64_t ResidentProfile::settle(const ResidentSize& size, uint32_t running, bool thorough) {
  int64_t change = size.held() - size_.held();
  size_ = size;
  if (own_bytes_at_start_) holders_.count_profiler(own_bytes() - *own_bytes_at_start_);
  ResidentHolders::Movers movers = holders_.settle(size, running, thorough);
  if (int64_t fall = std::min(-change, movers.released.bytes); fall > 0) {
    lines_.charge(movers.released.stack, -fall);
    change += fall;
  }
  for (auto [stack, bytes] : movers.arrived) {
    int64_t part = std::clamp<int64_t>(change, 0, bytes);
    lines_.charge(stack, part);
    change -= part;
    if (part >= kNotable) last_grower_ = stack;
  }
  lines_.charge(running, change);
  remember(thorough);
  return movers.unexplained;
}

void ResidentProfile::remember(bool even_unchanged) {
  int64_t level = size_.held(), earlier = holders_.total(Held::kEarlier);
  int64_t idle = holders_.total(Held::kFree) + earlier;
  if (level == remembered_ && std::abs(idle - remembered_idle_) <= level / 64 && !even_unchanged) return;
  remembered_ = level, remembered_idle_ = idle;
  Moment& moment = history_.add(now(), size_, {is_forked ? earlier : 0, shared_share_});
  bool is_news = even_unchanged || level - moment.level > std::max(kNotable, level / 1024) ||
                 moment.idle - idle > level / 64;
  bool is_near_high = history_.buckets().back().high - level <= level / 64;
  if (is_news && is_near_high && moment.gives_way_to(level, idle))
    moment = {now(), last_grower_, level, idle, largest_holders()};

  // The kernel may be about to kill it, so the log must not wait for its next checkpoint.
  if (level < alarm_level_ || !own_bytes_at_start_) return;
  bool is_first = !std::exchange(alarm_level_, level + std::max(kWorthAReading, level / 16));
  if (!is_first && AllocationTracker::on_alarm) AllocationTracker::on_alarm();
}

// A large holder keeps its stack. A smaller one joins the others of its line, or else of its kind.
std::vector<Holder> ResidentProfile::largest_holders() const {
  auto is_larger = [](const Holder& one, const Holder& other) { return one.bytes > other.bytes; };
  auto joined = [&](std::vector<Holder> holders, size_t most_kept, int64_t least, auto stack_for) {
    std::sort(holders.begin(), holders.end(), is_larger);
    std::vector<Holder> rows;
    FlatMap<uint32_t> positions;
    for (Holder& holder : holders) {
      if (size_t(&holder - holders.data()) >= most_kept || holder.bytes < least) stack_for(holder);
      uint32_t& position = positions[(uint64_t(holder.stack) + 1) << 8 | int(holder.kind)];
      if (position) rows[position - 1].bytes += holder.bytes, rows[position - 1].blocks += holder.blocks;
      if (!position) rows.push_back(std::move(holder)), position = rows.size();
    }
    return rows;
  };
  std::vector<Holder> by_line = joined(holders_.all(), kMostHolders, size_.held() / 50, [&](Holder& holder) {
    for (uint32_t& stack = holder.stack; stack && stacks_[stack].user_line; stack = stacks_[stack].parent) {
      if (stacks_[stack].line || stacks_[stack].opaque) break;  // an import stays apart from its line
    }
  });
  return joined(std::move(by_line), kMostHolders, size_.held() / 500, [&](Holder& holder) {
    bool is_import = holder.stack && stacks_[holder.stack].opaque && !stacks_[holder.stack].line;
    holder = {is_import ? Held::kImports : holder.kind, 0, holder.bytes, holder.blocks};
  });
}

// The copies go to the stacks that had page faults without growing. Growth by huge pages hides some of those.
void ResidentProfile::set_sharing(const Sharing& sharing, uint32_t running) {
  shared_share_ = sharing.shared_share;
  history_.revise_sharing(std::exchange(sharing_read_at_, now()), shared_share_);
  if (is_forked) {
    int64_t copied = holders_.total(Held::kEarlier) - sharing.inherited, suspected = 0;
    suspects_.each([&](uint64_t, int64_t bytes) { suspected += bytes; });
    double explained = copied > 0 && suspected ? std::min(double(copied) / suspected, 4.0) : 0;
    suspects_.each([&](uint64_t stack, int64_t bytes) { holders_.copy(bytes * explained, stack - 1); });
    // The rest has become this process's own as the others wrote to it, or ended.
    copied = holders_.total(Held::kEarlier) - sharing.inherited;
    holders_.copy(copied, copied > 0 ? 0 : running);
    suspects_ = {};
  }
  remember(true);
}

ResidentProfile::Contents ResidentProfile::contents() {
  holders_.each_specimen([&](Specimen& specimen) { name(specimen); });
  Contents contents{history_.width(), history_.buckets(), lines_.changes(), unsure_};
  for (ResidentHistory::Bucket& bucket : contents.buckets) {
    for (Holder& holder : bucket.moment.holders) {
      if (holder.specimen) holder.specimen = std::make_shared<Specimen>(*holder.specimen);
    }
  }
  return contents;
}

}  // namespace proflens
