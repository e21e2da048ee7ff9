#include "core/context/comm_config.hpp"

#include <algorithm>
#include <memory>
#include <vector>

#include "util/hash.hpp"

namespace gpucoll {
namespace {

std::vector<int> common_values(const gpucoll_settings& settings) {
#define GPUCOLL_VALUE(name) settings.name,
  std::vector values = {GPUCOLL_COMMON_SETTINGS(GPUCOLL_VALUE)};
#undef GPUCOLL_VALUE
  values.insert(values.end(), std::begin(settings.algorithm_of), std::end(settings.algorithm_of));
  values.insert(values.end(), std::begin(settings.protocol_of), std::end(settings.protocol_of));
  return values;
}

std::string adopt(char* string) {
  const std::shared_ptr<char> owner(string, std::free);
  return string != nullptr ? string : "";
}

}  // namespace

const CommConfig::Snapshot& CommConfig::read() {
  if (const unsigned epoch = services_.info_epoch(); epoch != epoch_) {
    const std::lock_guard lock(mutex_);
    current_ = &read_keys();
    epoch_ = epoch;
  }
  return *current_;
}

const CommConfig::Snapshot& CommConfig::read_keys() {
  const gpucoll_settings& defaults = defaults_.settings;
  gpucoll_settings settings = defaults;
  char* error_message = nullptr;
  if (!services_.read_info(comm_, &settings, &error_message)) return defaults_;

  const bool names_devices = settings.net_devices != defaults.net_devices;
  Stored& own = snapshots_.emplace_back();
  own.settings = settings;
  if (names_devices) {
    own.net_devices = adopt(settings.net_devices);
    own.settings.net_devices = own.net_devices.data();
  }
  Snapshot& config = own.config;
  config.error_message = adopt(error_message);
  config.has_own_nic_config = names_devices || settings.traffic_class != defaults.traffic_class;
  if (const std::vector values = common_values(settings);
      config.has_own_nic_config || values != common_values(defaults)) {
    config.fingerprint = mix(config.has_own_nic_config ? 1 : 0, std::as_bytes(std::span(values)));
  }

  const Stored& first_alike = *std::ranges::find_if(snapshots_, [&](const Stored& other) {
    return other.config.fingerprint == config.fingerprint &&
           other.config.error_message == config.error_message &&
           other.net_devices == own.net_devices &&
           other.settings.traffic_class == settings.traffic_class;
  });
  if (&first_alike != &own) snapshots_.pop_back();
  return first_alike.config;
}

}  // namespace gpucoll
