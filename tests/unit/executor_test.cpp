// The kernels are right under adversarial schedules, and wrong without any one fence or check.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <regex>

#include "tests/unit/harness/schedule.hpp"

namespace gpucoll::test {
namespace {

constexpr uint64_t kSeeds = 25;

class Executor : public testing::TestWithParam<int> {};

TEST_P(Executor, IsRightUnderAdversarialSchedules) {
  for (uint64_t seed = 1; seed <= kSeeds; ++seed)
    ASSERT_EQ(run_schedule(seed, static_cast<Theme>(GetParam())), "") << "seed " << seed;
}

INSTANTIATE_TEST_SUITE_P(Every, Executor, testing::Range<int>(0, kThemes.size()),
                         [](const auto& info) { return kThemes.at(info.index); });

/// Skips `Multicast::probe`, whose accesses the host orders.
void find_mutations(const std::filesystem::path& file, std::vector<Mutation>& mutations) {
  const std::regex fence(R"(machine_?\.(load_acquire|store_release|flush|fence_\w+)\()");
  const std::regex check(R"(machine_?\.load_(acquire|credit)\()");
  std::ifstream source(file);
  bool in_probe = false;
  uint32_t number = 1;
  for (std::string line; std::getline(source, line); ++number) {
    in_probe = (in_probe && line != "  }") || line.find("void probe(") != std::string::npos;
    if (in_probe) continue;
    if (std::regex_search(line, fence))
      mutations.push_back({Mutation::fence, file.filename(), number});
    if (std::regex_search(line, check))
      mutations.push_back({Mutation::check, file.filename(), number});
  }
}

std::vector<Mutation> list_mutations() {
  std::vector<Mutation> mutations;
  for (const char* folder :
       {GPUCOLL_SOURCE "/kernels/executor", GPUCOLL_SOURCE "/kernels/protocol"}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder))
      find_mutations(entry.path(), mutations);
  }
  return mutations;
}

class Mutant : public testing::TestWithParam<Mutation> {};

/// Runs the schedules of the test above, which pass without the mutation.
TEST_P(Mutant, FailsASchedule) {
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    for (int theme = kThemes.size(); theme-- > 0;) {
      const std::string failure = run_schedule(seed, static_cast<Theme>(theme), GetParam());
      if (failure.empty()) continue;
      std::cout << "seed " << seed << " of " << kThemes.at(theme) << ": " << failure << '\n';
      return;
    }
  }
  FAIL() << "no schedule needs it";
}

INSTANTIATE_TEST_SUITE_P(Every, Mutant, testing::ValuesIn(list_mutations()), [](const auto& info) {
  const Mutation& mutation = info.param;
  return (mutation.kind == Mutation::fence ? "fence_in_" : "check_in_") +
         mutation.file.substr(0, mutation.file.find('.')) + '_' + std::to_string(mutation.line);
});

}  // namespace
}  // namespace gpucoll::test
