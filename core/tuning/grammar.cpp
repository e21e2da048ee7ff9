#include "core/tuning/grammar.hpp"

#include <algorithm>
#include <climits>
#include <cmath>

#include "core/tuning/spelling.hpp"
#include "util/settings.h"

namespace gpucoll {

std::optional<double> Grammar::read(std::string_view typed) const {
  for (const Meaning& meaning : meanings) {
    if (spelling::is_among(typed, meaning.words)) return meaning.value;
  }
  std::optional<double> value;
  if (kind == Kind::whole_number) {
    value = spelling::number(typed);
    if (value && *value != std::floor(*value)) return std::nullopt;
  } else if (kind == Kind::seconds) {
    value = spelling::duration(typed, 1);
  } else if (kind == Kind::microseconds) {
    value = spelling::duration(typed, 1e-6);
    if (value && *value > 0) value = std::max(1.0, std::round(*value));  // zero would mean never
  }
  return value && *value >= minimum && *value <= limit ? value : std::nullopt;
}

namespace grammar {
namespace {

using Meaning = Grammar::Meaning;
using Kind = Grammar::Kind;

#define GPUCOLL_YES "on true yes enable enabled t y"
#define GPUCOLL_NO "off false no disable disabled f n none"
#define GPUCOLL_NEVER GPUCOLL_NO " never inf infinite infinity unlimited"

constexpr Meaning kFlagWords[] = {{0, GPUCOLL_NO " 0"}, {1, GPUCOLL_YES " 1"}};
constexpr Meaning kOffWords[] = {{0, GPUCOLL_NO}};

constexpr Meaning kBackendWords[] = {{GPUCOLL_BACKEND_CUDA, "cuda"},
                                     {GPUCOLL_BACKEND_CPU, "cpu"},
                                     {GPUCOLL_BACKEND_GUARDED, "guarded"}};

// PAT is NCCL's form of Bruck's algorithm, and Collnet is NCCL's old name for CollnetDirect.
#define GPUCOLL_ALGORITHM_WORD(NAME, name) {GPUCOLL_ALGORITHM_##NAME, #name},
constexpr Meaning kAlgorithmWords[] = {{GPUCOLL_ALGORITHM_LOGARITHMIC, "pat"},
                                       {GPUCOLL_ALGORITHM_COLLNET_DIRECT, "collnet"},
                                       GPUCOLL_ALGORITHMS(GPUCOLL_ALGORITHM_WORD)};

#define GPUCOLL_PROTOCOL_WORD(NAME, name) {GPUCOLL_PROTOCOL_##NAME, #name},
constexpr Meaning kProtocolWords[] = {GPUCOLL_PROTOCOLS(GPUCOLL_PROTOCOL_WORD)};

// NCCL_NVLS_ENABLE is 1 for on, and 2 for on where possible.
constexpr Meaning kNvlsWords[] = {{GPUCOLL_NVLS_AUTO, GPUCOLL_YES " 1 2"},
                                  {GPUCOLL_NVLS_OFF, GPUCOLL_NO " 0"},
                                  {GPUCOLL_NVLS_EMULATE, "emulate"}};

constexpr Meaning kCollnetWords[] = {{GPUCOLL_COLLNET_AUTO, "auto"},
                                     {GPUCOLL_COLLNET_ON, GPUCOLL_YES " 1"},
                                     {GPUCOLL_COLLNET_OFF, GPUCOLL_NO " 0"}};

constexpr Meaning kNetworkWords[] = {
    {GPUCOLL_NETWORK_AUTO, "auto"}, {GPUCOLL_NETWORK_UCX, "ucx"}, {GPUCOLL_NETWORK_PML, "pml"}};

// Includes the levels of NCCL_NET_GDR_LEVEL that have a counterpart. `auto` needs a common switch.
constexpr Meaning kGdrWords[] = {{GPUCOLL_GDR_AUTO, "auto pix pxb"},
                                 {GPUCOLL_GDR_ON, GPUCOLL_YES " 1 sys"},
                                 {GPUCOLL_GDR_OFF, GPUCOLL_NO " 0 loc"}};

constexpr Meaning kSharingWords[] = {{GPUCOLL_SHARING_AUTO, "auto"},
                                     {GPUCOLL_SHARING_CONCURRENT, "concurrent"},
                                     {GPUCOLL_SHARING_TIME_SLICED, "time_sliced"},
                                     {GPUCOLL_SHARING_SEPARATE, "separate"}};

// Includes the names and numbers of NCCL_P2P_LEVEL. NCCL's PHB is any path through one CPU.
constexpr Meaning kP2pWords[] = {{GPUCOLL_P2P_NONE, GPUCOLL_NO " loc 0"},
                                 {GPUCOLL_P2P_NVLINK, "nvlink nvl"},
                                 {GPUCOLL_P2P_PCIE_SWITCH, "pcie_switch pix pxb 1 2"},
                                 {GPUCOLL_P2P_HOST_BRIDGE, "host_bridge"},
                                 {GPUCOLL_P2P_NUMA, "numa phb 3"},
                                 {GPUCOLL_P2P_SYSTEM, "system sys 4 5"}};

constexpr Meaning kFaultWords[] = {{GPUCOLL_FAULT_NONE, GPUCOLL_NO " 0"},
                                   {GPUCOLL_FAULT_MAP, "map"},
                                   {GPUCOLL_FAULT_MAP_AND_PIN, "map_and_pin"},
                                   {GPUCOLL_FAULT_MULTICAST, "multicast"}};

// Includes the levels of NCCL_DEBUG and of Open MPI. Errors and warnings are always printed.
constexpr Meaning kVerbosityWords[] = {{0, GPUCOLL_NO " version error warn"},
                                       {1, GPUCOLL_YES " info trace debug max"}};

constexpr Meaning kStandbyWords[] = {{0, GPUCOLL_NO " never"},
                                     {GPUCOLL_DEFAULT_STANDBY, GPUCOLL_YES}};
constexpr Meaning kWarnAfterWords[] = {{0, GPUCOLL_NEVER},
                                       {GPUCOLL_DEFAULT_WARN_AFTER, GPUCOLL_YES}};
constexpr Meaning kTimeoutWords[] = {{0, GPUCOLL_NEVER}};

constexpr const char* kValidSeconds =
    "seconds, or a duration such as 500ms, 1.5m or 2h, or off for never";

}  // namespace

#define GPUCOLL_LISTED(NAME, name) ", " #name
#define GPUCOLL_LIST(NAMES) &NAMES(GPUCOLL_LISTED)[2]
#define GPUCOLL_UP_TO(limit, meanings) \
  { Kind::whole_number, "whole numbers from 0 to " #limit, meanings, 0, limit }

constexpr Grammar kFlag = {Kind::word, "false, true, off, on, 0, 1", kFlagWords};
constexpr Grammar kBackend = {Kind::word, "cuda, cpu, guarded", kBackendWords};
constexpr Grammar kAlgorithm = {Kind::word, GPUCOLL_LIST(GPUCOLL_ALGORITHMS), kAlgorithmWords};
constexpr Grammar kProtocol = {Kind::word, GPUCOLL_LIST(GPUCOLL_PROTOCOLS), kProtocolWords};
constexpr Grammar kNvls = {Kind::word, "auto, on, off, emulate", kNvlsWords};
constexpr Grammar kCollnet = {Kind::word, "auto, on, off", kCollnetWords};
constexpr Grammar kNetwork = {Kind::word, "auto, ucx, pml", kNetworkWords};
constexpr Grammar kGdr = {Kind::word, "auto, on, off", kGdrWords};
constexpr Grammar kSharing = {Kind::word, "auto, concurrent, time_sliced", kSharingWords};
constexpr Grammar kP2pLevel = {
    Kind::word,
    "none, nvlink, pcie_switch, host_bridge, numa, system, or NCCL's LOC, NVL, PIX, PXB, PHB, SYS",
    kP2pWords};
constexpr Grammar kFault = {Kind::word, "none, map, map_and_pin, multicast", kFaultWords};
constexpr Grammar kVerbosity = {Kind::whole_number, "0, 1, off, on, or NCCL's WARN, INFO, TRACE",
                                kVerbosityWords, 0, INT_MAX};
constexpr Grammar kPriority = {
    Kind::whole_number, "whole numbers, of which 100 is the highest", {}, INT_MIN, INT_MAX};
constexpr Grammar kChannels = GPUCOLL_UP_TO(256, {});
constexpr Grammar kClusterSize = GPUCOLL_UP_TO(8, kOffWords);
constexpr Grammar kTrafficClass = GPUCOLL_UP_TO(255, {});
constexpr Grammar kThreads = GPUCOLL_UP_TO(16, {});
constexpr Grammar kVirtualNodes = GPUCOLL_UP_TO(1024, kOffWords);
constexpr Grammar kCpuDevices = GPUCOLL_UP_TO(1024, {});
constexpr Grammar kPercent = GPUCOLL_UP_TO(100, {});
constexpr Grammar kStandby = {
    Kind::microseconds, "on, off, microseconds from 0 to 1000, or a duration such as 20us or 0.5ms",
    kStandbyWords, 0, 1000};
constexpr Grammar kWarnAfter = {Kind::seconds, kValidSeconds, kWarnAfterWords, 0, INT_MAX};
constexpr Grammar kTimeout = {Kind::seconds, kValidSeconds, kTimeoutWords, 0, INT_MAX};
constexpr Grammar kPath = {Kind::path, "the name of a file"};
constexpr Grammar kDevices = {Kind::list, "names of devices, with commas between them"};

}  // namespace grammar
}  // namespace gpucoll
