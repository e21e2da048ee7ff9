#include "nccl/config.hpp"

#include <strings.h>
#include <unistd.h>

#include <cstring>

#include "core/tuning/parameters.h"
#include "nccl/interfaces.hpp"

namespace gpucoll::nccl {
namespace {

/// NCCL's variables whose values a parameter accepts. Of two for one parameter, the later counts.
constexpr std::pair<const char*, const char*> kVariables[] = {
    {"NCCL_DEBUG", "verbose"},
    {"NCCL_ALGO", "algorithm"},
    {"NCCL_PROTO", "protocol"},
    {"NCCL_MIN_CTAS", "min_channels"},
    {"NCCL_MIN_NCHANNELS", "min_channels"},
    {"NCCL_MAX_CTAS", "channels"},
    {"NCCL_MAX_NCHANNELS", "channels"},
    {"NCCL_CGA_CLUSTER_SIZE", "cluster_size"},
    {"NCCL_P2P_LEVEL", "p2p_level"},
    {"NCCL_NVLS_ENABLE", "nvls"},
    {"NCCL_COLLNET_ENABLE", "collnet"},
    {"NCCL_IB_TC", "traffic_class"},
    {"NCCL_NET_GDR_LEVEL", "gdr"},
    {"NCCL_SOCKET_NTHREADS", "tcp_threads"},
    {"NCCL_WIN_ENABLE", "zero_copy"}};

const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool variable_is(const char* name, const char* word) {
  return strcasecmp(variable(name), word) == 0;
}

/// Returns the fields that the caller's version of the structure has. The others stay undefined.
ncclConfig_t complete(const ncclConfig_t& given) {
  if (given.size < offsetof(ncclConfig_t, blocking) || given.magic != NCCL_API_MAGIC)
    throw Error(Error::Kind::argument, "an ncclConfig_t must start as NCCL_CONFIG_INITIALIZER");
  // A structure's padding lies where a later version has a field.
  const size_t known = given.version < 21700   ? offsetof(ncclConfig_t, cgaClusterSize)
                       : given.version < 22500 ? offsetof(ncclConfig_t, trafficClass)
                                               : sizeof(ncclConfig_t);
  ncclConfig_t fields = NCCL_CONFIG_INITIALIZER;  // NOLINT(*-use-nullptr): the macro is C
  std::memcpy(&fields, &given, std::min(given.size, known));
  return fields;
}

}  // namespace

void print_line(const char* message) { std::fprintf(stderr, "gpucoll: %s\n", message); }

Log& process_log() {
  // Threads may outlive static objects.
  static auto* const log =
      new Log(print_line, [](const char* /*topic*/, const char* message) { print_line(message); });
  return *log;
}

Config::Config(const ncclConfig_t* given) {
  for (int i = 0; const gpucoll_parameter* parameter = gpucoll_parameter_at(i); ++i)
    gpucoll_parameter_read(parameter, nullptr, &settings);
  if (given != nullptr) read_fields(complete(*given));
  read_nccl_variables();
  read_own_variables();
}

bool Config::set(const char* parameter, const std::string& text) {
  return gpucoll_parameter_read(gpucoll_parameter_named(parameter),
                                texts_->emplace_back(text).data(), &settings);
}

void Config::read_fields(const ncclConfig_t& fields) {
  // NCCL takes any larger value for the most that it can do.
  const auto read = [](auto& setting, const char* field, int value, int min, int max) {
    if (value == NCCL_CONFIG_UNDEF_INT) return;
    if (value < min || (max == 1 && value > 1))
      throw Error(Error::Kind::argument, "{} of an ncclConfig_t cannot be {}", field, value);
    setting = std::min(value, max);
  };
#define GPUCOLL_READ_FIELD(setting, field, min, max) read(setting, #field, fields.field, min, max)
  int collnet = -1;
  GPUCOLL_READ_FIELD(blocking, blocking, 0, 1);
  GPUCOLL_READ_FIELD(split_shares, splitShare, 0, 1);
  GPUCOLL_READ_FIELD(shrink_shares, shrinkShare, 0, 1);
  GPUCOLL_READ_FIELD(collnet, collnetEnable, 0, 1);
  GPUCOLL_READ_FIELD(settings.cluster_size, cgaClusterSize, 0, 8);
  GPUCOLL_READ_FIELD(settings.min_channels, minCTAs, 1, 256);
  GPUCOLL_READ_FIELD(settings.channels, maxCTAs, std::max(1, fields.minCTAs), 256);
  GPUCOLL_READ_FIELD(settings.nvls_channels, nvlsCTAs, 1, 256);
  GPUCOLL_READ_FIELD(settings.net_channels, nChannelsPerNetPeer, 1, 256);
  GPUCOLL_READ_FIELD(settings.traffic_class, trafficClass, -1, 255);
#undef GPUCOLL_READ_FIELD
  settings.traffic_class = std::max(0, settings.traffic_class);
  if (collnet >= 0) settings.collnet = collnet == 1 ? GPUCOLL_COLLNET_ON : GPUCOLL_COLLNET_OFF;
  if (fields.commName != nullptr) name = fields.commName;
  if (fields.netName != nullptr && strcasecmp(fields.netName, "Socket") == 0)
    set("net_devices", choose_devices(false));
}

/// A job's script may set these for another library's sake, so a bad value is only a warning.
void Config::read_nccl_variables() {
  for (const auto& [from, parameter] : kVariables) {
    if (*variable(from) == '\0' || set(parameter, variable(from))) continue;
    process_log().warn_once(from, "{}={} is ignored. gpucoll takes one of: {}.", from,
                            variable(from), gpucoll_parameter_named(parameter)->valid);
  }
  if (variable_is("NCCL_P2P_DISABLE", "1")) settings.p2p_level = GPUCOLL_P2P_NONE;
  if (*variable("NCCL_COMM_BLOCKING") != '\0') blocking = !variable_is("NCCL_COMM_BLOCKING", "0");
  const std::string_view subsystems = variable("NCCL_DEBUG_SUBSYS");
  prints_calls = !variable_is("NCCL_DEBUG", "INFO") ||
                 (!subsystems.empty() && admits(subsystems, "COLL")) ||
                 variable_is("NCCL_DEBUG_SUBSYS", "ALL");
  const bool with_rdma = !variable_is("NCCL_IB_DISABLE", "1") && !variable_is("NCCL_NET", "Socket");
  if (!with_rdma || *variable("NCCL_SOCKET_IFNAME") != '\0' || *variable("NCCL_IB_HCA") != '\0')
    ucx_devices = choose_devices(with_rdma);
}

void Config::read_own_variables() {
  constexpr std::string_view kPrefix = "OMPI_MCA_coll_gpucoll_";
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const char* equals = std::strchr(*entry, '=');
    if (!std::string_view(*entry).starts_with(kPrefix) || equals == nullptr) continue;
    const std::string given(std::string_view(*entry + kPrefix.size(), equals));
    const gpucoll_parameter* parameter = gpucoll_parameter_named(given.c_str());
    if (parameter == nullptr) {
      const gpucoll_parameter* meant = gpucoll_parameter_like(given.c_str());
      process_log().warn_once(
          *entry, "coll_gpucoll_{} is not a parameter, and is ignored.{}", given,
          meant != nullptr ? fmt::format(" Did you mean coll_gpucoll_{}?", meant->name) : "");
    } else if (!set(parameter->name, equals + 1)) {
      throw Error(Error::Kind::usage, "coll_gpucoll_{} cannot be \"{}\". Valid values: {}.", given,
                  equals + 1, parameter->valid);
    }
    prints_calls = prints_calls || given == "verbose";
  }
}

}  // namespace gpucoll::nccl
