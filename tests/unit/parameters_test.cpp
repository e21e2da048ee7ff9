// What the values of parameters mean, however they are typed.

#include "core/tuning/parameters.h"

#include <gtest/gtest.h>

#include <cctype>

#include "tests/support/draw.hpp"
#include "util/error.hpp"

namespace gpucoll::test {
namespace {

using Settings = gpucoll_settings;

/// Empty if the value is refused.
template <class T>
std::optional<T> value_of(const char* name, T Settings::*field, std::string typed) {
  Settings settings{};
  if (!gpucoll_parameter_read(gpucoll_parameter_named(name), typed.data(), &settings)) return {};
  return settings.*field;
}

#define VALUE(name, typed) value_of(#name, &Settings::name, typed)

struct Spelling {
  const char* name;
  int Settings::*field;
  std::vector<std::string> forms;
  std::optional<int> value;
};

#define FIELD(name) #name, &Settings::name

std::vector<Spelling> spellings() {
  return {
      {FIELD(nvls), {"1", "2", "on", "true", "auto", ""}, GPUCOLL_NVLS_AUTO},
      {FIELD(nvls), {"0", "off", "no"}, GPUCOLL_NVLS_OFF},
      {FIELD(network), {"pml", "PML"}, GPUCOLL_NETWORK_PML},
      {FIELD(network), {"ofi", "2"}, {}},
      {FIELD(gdr), {"0", "false", "LOC"}, GPUCOLL_GDR_OFF},
      {FIELD(gdr), {"1", "yes", "SYS"}, GPUCOLL_GDR_ON},
      {FIELD(gdr), {"2", "-1", "PHB"}, {}},
      {FIELD(collnet), {"0", "disabled"}, GPUCOLL_COLLNET_OFF},
      {FIELD(collnet), {"1", "enabled"}, GPUCOLL_COLLNET_ON},
      {FIELD(zero_copy), {"1", "on", "default", ""}, 1},
      {FIELD(zero_copy), {"-1", "2", "perhaps", "10"}, {}},
      {FIELD(p2p_level), {"LOC", "0", "off", "none"}, GPUCOLL_P2P_NONE},
      {FIELD(p2p_level), {"NVL", "nvlink"}, GPUCOLL_P2P_NVLINK},
      {FIELD(p2p_level), {"PIX", "PXB", "pcie-switch", "1", "2"}, GPUCOLL_P2P_PCIE_SWITCH},
      {FIELD(p2p_level), {"PHB", "numa", "3"}, GPUCOLL_P2P_NUMA},
      {FIELD(p2p_level), {"SYS", "4", "5", ""}, GPUCOLL_P2P_SYSTEM},
      {FIELD(algorithm), {"NVLSTree", "nvls_tree", "nvls tree"}, GPUCOLL_ALGORITHM_NVLS_TREE},
      {FIELD(algorithm), {"CollnetDirect", "Collnet"}, GPUCOLL_ALGORITHM_COLLNET_DIRECT},
      {FIELD(algorithm), {"PAT"}, GPUCOLL_ALGORITHM_LOGARITHMIC},
      {FIELD(algorithm), {"1", "Ring,Tree", "^Ring", "rin", "rings", "\"ring"}, {}},
      {FIELD(protocol), {"LL128"}, GPUCOLL_PROTOCOL_LL128},
      {FIELD(verbose), {"INFO", "TRACE", "on", "1"}, 1},
      {FIELD(verbose), {"WARN", "VERSION", "off"}, 0},
      {FIELD(standby), {"on", "50", "50us", "50 \u00b5s", "0.05ms", "5e1"}, 50},
      {FIELD(standby), {"0.1", "1ns", "1"}, 1},
      {FIELD(standby), {"off", "0", "0ms"}, 0},
      {FIELD(standby), {"1s", "1001", "-0.1", "soon"}, {}},
      {FIELD(priority), {"-1"}, -1},
      {FIELD(priority), {"high", "95.5", "1e10", "+-1"}, {}},
      {FIELD(traffic_class), {"106", "0x6a", "+106", "106.0", "0106"}, 106},
      {FIELD(channels), {"auto", "0"}, 0},
      {FIELD(channels), {"4x", "1k", "2.5", "1 6", "257", "0x", "nan", "many"}, {}},
  };
}

/// Returns the value with random case, blanks, quotes, comment and line ending.
std::string decorate(std::string value, Draw& draw) {
  for (char& letter : value) {
    const auto byte = static_cast<unsigned char>(letter);
    letter = static_cast<char>(draw.percent(50) ? std::toupper(byte) : std::tolower(byte));
  }
  const auto blank = [&] { return draw.among({"", "", " ", "\t", "  "}); };
  const char* quote = draw.among({"", "\"", "'"});
  return fmt::format("{}{}{}{}{}{}{}{}{}", blank(), quote, blank(), value, blank(), quote, blank(),
                     draw.among({"", " # the site's"}), draw.among({"", "\r", "\r\n"}));
}

TEST(Parameters, AcceptCommonSpellingsAndRefuseOthers) {
  Draw draw({1});
  for (const Spelling& spelling : spellings()) {
    for (const std::string& form : spelling.forms) {
      for (int round = 0; round < 20; ++round) {
        const std::string typed = round == 0 ? form : decorate(form, draw);
        ASSERT_EQ(value_of(spelling.name, spelling.field, typed), spelling.value)
            << spelling.name << '=' << typed;
      }
    }
  }
}

TEST(Parameters, TakeDurationsInAnyUnit) {
  const std::vector<std::pair<const char*, double>> units = {
      {"", 1},   {"s", 1},     {" seconds", 1}, {"ms", 1e-3},     {"us", 1e-6},
      {"m", 60}, {" min", 60}, {"h", 3600},     {" hours", 3600}, {"d", 86400}};
  Draw draw({2});
  for (int round = 0; round < 2000; ++round) {
    const double number = draw.scaled(99999) / draw.among({10.0, 1000.0, 1e9});
    const auto [unit, seconds] = draw.among(units);
    const std::string typed = decorate(fmt::format("{}{}", number, unit), draw);
    ASSERT_NEAR(VALUE(timeout, typed).value_or(-1), number * seconds, number * seconds * 1e-12)
        << typed;
  }
  EXPECT_EQ(VALUE(timeout, "1e3"), 1000);
  EXPECT_EQ(VALUE(timeout, "never"), 0);
  EXPECT_EQ(VALUE(warn_after, "on"), 60);
  for (const char* bad :
       {"on", "-1", "1,5", "5 mph", "1h30m", "00:05:00", "nan", "1e99", "s", "5-m"})
    EXPECT_FALSE(VALUE(timeout, bad)) << bad;
}

TEST(Parameters, StripQuotesAndBlanksFromFileAndDeviceNames) {
  const auto tidied = [](const char* name, char* Settings::*field, std::string typed) {
    Settings settings{};
    gpucoll_parameter_read(gpucoll_parameter_named(name), typed.data(), &settings);
    return std::string(settings.*field != nullptr ? settings.*field : "(none)");
  };
  EXPECT_EQ(tidied(FIELD(tuning_file), " \"My rack #2.json\"\r"), "My rack #2.json");
  EXPECT_EQ(tidied(FIELD(tuning_file), "\r"), "(none)");
  EXPECT_EQ(tidied(FIELD(net_devices), "'mlx5_0:1 ,  mlx5_1:1' # fast\r"), "mlx5_0:1,mlx5_1:1");
  EXPECT_EQ(tidied(FIELD(net_devices), "auto"), "(none)");
}

TEST(Parameters, HaveValidDefaults) {
  Settings settings{};
  for (int i = 0; const gpucoll_parameter* parameter = gpucoll_parameter_at(i); ++i)
    EXPECT_TRUE(gpucoll_parameter_read(parameter, nullptr, &settings)) << parameter->name;
  EXPECT_EQ(settings.zero_copy, 1);
  EXPECT_EQ(settings.standby, 50);
  EXPECT_EQ(settings.p2p_level, GPUCOLL_P2P_SYSTEM);
}

TEST(Parameters, AreFoundByAMisspeltName) {
  EXPECT_STREQ(gpucoll_parameter_like("Algoritm")->name, "algorithm");
  EXPECT_STREQ(gpucoll_parameter_like("bcast-protocl")->name, "bcast_protocol");
  EXPECT_EQ(gpucoll_parameter_like("colour"), nullptr);
}

}  // namespace
}  // namespace gpucoll::test
