// A communicator's settings. gpucoll's own variables come first, then NCCL's variables, and then
// the fields of an `ncclConfig_t`.
#pragma once

#include <list>
#include <memory>

#include "include/gpucoll/nccl.h"
#include "util/log.hpp"
#include "util/settings.h"

namespace gpucoll::nccl {

/// Prints a line to standard error.
void print_line(const char* message);
/// The log for what concerns the whole process.
Log& process_log();

struct Config {
  /// `given` may be null. Throws for an invalid field, or an invalid parameter of gpucoll's.
  explicit Config(const ncclConfig_t* given);

  gpucoll_settings settings{};
  bool blocking = true;
  bool split_shares = false;
  bool shrink_shares = false;
  bool prints_calls = true;  ///< With `settings.verbose`, each call gets a line.
  std::string name;
  /// The devices that UCX may use, if NCCL's variables restrict them.
  std::string ucx_devices;

 private:
  bool set(const char* parameter, const std::string& text);
  void read_fields(const ncclConfig_t& fields);
  void read_nccl_variables();
  void read_own_variables();

  /// The settings point into these, in every copy of the object.
  std::shared_ptr<std::list<std::string>> texts_ = std::make_shared<std::list<std::string>>();
};

}  // namespace gpucoll::nccl
