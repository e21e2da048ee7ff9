// The functions of NCCL 2.32 that gpucoll lacks. They are defined so that no program takes a handle
// of gpucoll's to a real NCCL. Each ignores its arguments, and reports an error.

#include "nccl/result.hpp"
#include "util/error.hpp"

namespace gpucoll::nccl {
namespace {

constexpr const char* kDeviceApi = "the device API";
constexpr const char* kOneSided = "one-sided calls";
constexpr const char* kGrowing = "communicators that grow";
constexpr const char* kSuspending = "communicators that are suspended";
constexpr const char* kCallSettings = "settings for a single call";
constexpr const char* kNcclParameters = "NCCL's parameters";
constexpr const char* kEncryption = "encryption";

/// As large as an `ncclTeam_t`. A caller that expects an `int` reads the first member.
struct Zeros {
  int words[3];
};

ncclResult_t lack(const char* function, const char* feature) {
  return report(function, Error(Error::Kind::usage, "gpucoll does not have {}", feature));
}

}  // namespace

#define GPUCOLL_DEFINE(Result, name, ...)   \
  extern "C" Result name() { __VA_ARGS__; } \
  extern "C" Result p##name() __attribute__((alias(#name)));
#define GPUCOLL_LACKS(name, feature) GPUCOLL_DEFINE(ncclResult_t, name, return lack(#name, feature))
/// These functions return a team or a number, and no result.
#define GPUCOLL_LACKS_QUERY(name) GPUCOLL_DEFINE(Zeros, name, lack(#name, kDeviceApi); return {})

GPUCOLL_LACKS(ncclDevCommCreate, kDeviceApi)
GPUCOLL_LACKS(ncclDevCommDestroy, kDeviceApi)
GPUCOLL_LACKS(ncclGetCftDeviceLeInfo, kDeviceApi)
GPUCOLL_LACKS(ncclGetLsaDevicePointer, kDeviceApi)
GPUCOLL_LACKS(ncclGetLsaMultimemDevicePointer, kDeviceApi)
GPUCOLL_LACKS(ncclGetMultimemDeviceLeInfo, kDeviceApi)
GPUCOLL_LACKS(ncclGetMultimemDevicePointer, kDeviceApi)
GPUCOLL_LACKS(ncclGetPeerDeviceLeInfo, kDeviceApi)
GPUCOLL_LACKS(ncclGetPeerDevicePointer, kDeviceApi)
GPUCOLL_LACKS(ncclGinBarrierCreateRequirement, kDeviceApi)
GPUCOLL_LACKS(ncclGinInboxA2ACreateRequirement, kDeviceApi)
GPUCOLL_LACKS(ncclGinOutboxCreateRequirement, kDeviceApi)
GPUCOLL_LACKS(ncclLLA2ACreateRequirement, kDeviceApi)
GPUCOLL_LACKS(ncclLsaBarrierCreateRequirement, kDeviceApi)
GPUCOLL_LACKS(ncclPutSignal, kOneSided)
GPUCOLL_LACKS(ncclSignal, kOneSided)
GPUCOLL_LACKS(ncclWaitSignal, kOneSided)
GPUCOLL_LACKS(ncclCommGetUniqueId, kGrowing)
GPUCOLL_LACKS(ncclCommGrow, kGrowing)
GPUCOLL_LACKS(ncclCommMemStats, kSuspending)
GPUCOLL_LACKS(ncclCommResume, kSuspending)
GPUCOLL_LACKS(ncclCommSuspend, kSuspending)
GPUCOLL_LACKS(ncclAllGatherConfig, kCallSettings)
GPUCOLL_LACKS(ncclAllReduceConfig, kCallSettings)
GPUCOLL_LACKS(ncclAlltoAllConfig, kCallSettings)
GPUCOLL_LACKS(ncclBroadcastConfig, kCallSettings)
GPUCOLL_LACKS(ncclGatherConfig, kCallSettings)
GPUCOLL_LACKS(ncclReduceConfig, kCallSettings)
GPUCOLL_LACKS(ncclReduceScatterConfig, kCallSettings)
GPUCOLL_LACKS(ncclScatterConfig, kCallSettings)
GPUCOLL_LACKS(ncclParamBind, kNcclParameters)
GPUCOLL_LACKS(ncclParamDumpAll, kNcclParameters)
GPUCOLL_LACKS(ncclParamGet, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetAllParameterKeys, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetI8, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetI16, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetI32, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetI64, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetParameter, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetStr, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetU8, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetU16, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetU32, kNcclParameters)
GPUCOLL_LACKS(ncclParamGetU64, kNcclParameters)
GPUCOLL_LACKS(ncclResetDebugInit, kNcclParameters)
GPUCOLL_LACKS(ncclResetDebugInitInternal, kNcclParameters)
GPUCOLL_LACKS(ncclSetEncryption, kEncryption)
GPUCOLL_LACKS_QUERY(ncclLLA2ACalcSlots)
GPUCOLL_LACKS_QUERY(ncclTeamCft)
GPUCOLL_LACKS_QUERY(ncclTeamCftMultimem)
GPUCOLL_LACKS_QUERY(ncclTeamLsa)
GPUCOLL_LACKS_QUERY(ncclTeamRail)
GPUCOLL_LACKS_QUERY(ncclTeamRankToLsa)
GPUCOLL_LACKS_QUERY(ncclTeamRankToWorld)
GPUCOLL_LACKS_QUERY(ncclTeamWorld)

}  // namespace gpucoll::nccl
