#include "core/report/job_report.hpp"

#include <iostream>

#include "core/context/survey.hpp"
#include "core/report/summary.hpp"
#include "util/json_file.hpp"
#include "util/thread.hpp"

namespace gpucoll {
namespace {

constexpr std::chrono::seconds kAnswerPatience(3);

bool says_no(const Bytes& answer) { return !answer.empty() && !Reader(answer).value<bool>(); }

std::vector<RankProfile> read_profiles(std::span<const Bytes> answers) {
  std::vector<RankProfile> profiles;
  for (int rank = 0; rank < std::ssize(answers); ++rank) {
    if (answers[rank].empty()) continue;
    Reader reader(answers[rank]);
    profiles.push_back({rank, reader.value<ProfileTable::Header>(),
                        array_in<CallTotals>(reader.field()),
                        array_in<TimelineEvent>(reader.field())});
  }
  return profiles;
}

/// Nothing that goes wrong with the report may change how the job ends.
template <class Action>
void try_to_report(const Process& process, Action action) noexcept try {
  action();
} catch (const std::exception& error) {
  process.log.print("rank {} cannot report: {}", process.job.rank, error.what());
}

}  // namespace

JobReport::JobReport(Team& world) noexcept : world_(world), process_(world.process()) {
  if (!process_.profile().is_on() || world.rank() != 0 || process_.settings.stats_file == nullptr)
    return;
  try_to_report(process_, [&] {
    const std::lock_guard lock(process_.mutex);
    find_addresses(world.size());
    saver_ = start_thread("gpucoll report", [this, stopped = stop_.get_future().share()] {
      try_to_report(process_, [&] { save_periodically(stopped); });
    });
  });
}

/// Needs the process's mutex.
void JobReport::find_addresses(int ranks) {
  while (std::ssize(addresses_) < ranks) {
    const Address* address =
        process_.addresses().find(world_.handle(), static_cast<int>(addresses_.size()));
    const bool reports =
        address != nullptr && address->has_backend && wants_report(address->settings);
    addresses_.push_back(reports ? address : nullptr);
  }
}

/// A job that is killed gets no chance to report, so the file is kept up to date while it runs.
void JobReport::save_periodically(const std::shared_future<void>& stopped) {
  constexpr std::chrono::seconds kLongestInterval(60);
  for (std::chrono::seconds interval(1); stopped.wait_for(interval) == std::future_status::timeout;
       interval = std::min(2 * interval, kLongestInterval)) {
    if (process_.control().own().profile.released) return;  // Another rank has reported an abort.
    collect("running", false);
  }
}

void JobReport::stop_saving() {
  if (!saver_.joinable()) return;
  stop_.set_value();
  saver_.join();
}

void JobReport::finish() noexcept {
  if (!process_.profile().is_on() || is_over_.exchange(true)) return;
  try_to_report(process_, [&] {
    stop_saving();
    ProfileTable& table = process_.control().own().profile;
    std::unique_lock lock(process_.mutex);
    process_.periodic_checks.run();  // These measure the last stream calls.
    find_addresses(world_.rank() == 0 ? world_.size() : 1);
    lock.unlock();
    table.closed = true;
    if (world_.rank() == 0) return finish_on_first_rank();

    const Address* first = addresses_[0];
    if (first == nullptr || (first->shm.host != process_.control().address().host &&
                             (process_.network() == nullptr || !first->on_network)))
      return;
    // Rank 0 connects to one rank of each node.
    const auto patience = 3 * kAnswerPatience + std::chrono::milliseconds(5 * world_.size());
    answer_surveys_until(
        process_, [&] { return table.released.load(); }, patience);
  });
}

void JobReport::finish_on_first_rank() {
  const auto all_have_closed = [&] {
    return std::ranges::none_of(
        survey(process_, addresses_, {Question::Kind::is_closed}, kAnswerPatience), says_no);
  };
  answer_surveys_until(process_, all_have_closed, kAnswerPatience);
  try_to_report(process_, [&] { print(collect("finished", true)); });
  survey(process_, addresses_, {Question::Kind::release}, std::chrono::milliseconds(500));
}

void JobReport::abort() noexcept {
  using namespace std::chrono_literals;
  if (!process_.profile().is_on() || is_over_.exchange(true)) return;
  try_to_report(process_, [&] {
    stop_saving();
    // The mutex may belong to a thread that is stuck in the driver.
    std::unique_lock lock(process_.mutex, std::defer_lock);
    if (!answer_surveys_until(
            process_, [&] { return lock.try_lock(); }, 1s))
      return;
    process_.periodic_checks.run();
    find_addresses(world_.size());
    lock.unlock();

    // If all ranks abort at once, only the first few need to ask who reports.
    ProfileTable& table = process_.control().own().profile;
    const auto is_released = [&] { return table.released.load(); };
    const auto turn = 50ms * std::bit_width(static_cast<unsigned>(world_.rank()));
    if (answer_surveys_until(process_, is_released, turn)) return;
    const Question question{Question::Kind::claim, world_.key()};
    if (says_no(survey(process_, std::span(addresses_).first(1), question, 1s)[0])) {
      // This rank's abort would end the job before the report is out.
      answer_surveys_until(process_, is_released, 3 * kAnswerPatience);
      return;
    }
    try_to_report(process_, [&] { print(collect("aborted", true)); });
    survey(process_, addresses_, {Question::Kind::release}, 200ms);
  });
}

std::vector<std::string> JobReport::collect(const char* state, bool is_final) {
  // Perfetto opens this many events in seconds.
  constexpr uint64_t kMaxJobEvents = 1U << 19;
  const gpucoll_settings& settings = process_.settings;
  const bool has_timeline = is_final && settings.trace_file != nullptr;
  const Question question{Question::Kind::profile,
                          has_timeline ? ceil_div(kMaxJobEvents, world_.size()) : 0};
  const std::vector profiles =
      read_profiles(survey(process_, addresses_, question, kAnswerPatience));
  JobSummary summary =
      summarize(profiles, world_.size(),
                std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1));
  summary.state = state;
  const auto save = [&](const char* kind, const char* path, const std::string& contents) {
    try {
      write_json_file(kind, path, contents);
    } catch (const Error& error) {
      process_.log.warn_once(kind, "{}", error.what());
    }
  };
  if (settings.stats_file != nullptr) save("report", settings.stats_file, report_as_json(summary));
  if (has_timeline) save("timeline", settings.trace_file, timeline_as_json(profiles));
  return report_as_text(summary);
}

void JobReport::print(const std::vector<std::string>& lines) const {
  if (process_.settings.stats == 0) return;
  std::string text;
  for (const std::string& line : lines) text += "gpucoll: " + line + '\n';
  std::cout << text << std::flush;
}

}  // namespace gpucoll
