// Tests a new NVLS buffer against known answers: every reduction that the switch supports, and a
// multicast from every member.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

/// A member calls each function only after all members have returned from the previous one. A wrong
/// answer throws `Error`.
class NvlsSelfTest {
 public:
  NvlsSelfTest(Device& device, NvlsHandle nvls_buffer, int index, int members);

  void fill();
  void reduce_and_multicast();
  void check_multicasts();

 private:
  void run(const std::vector<Probe>& probes, const std::vector<Pack>& answers, const char* what);

  Device& device_;
  NvlsHandle nvls_buffer_;
  int index_;
  int members_;
  std::vector<Reducer> reducers_;
};

}  // namespace gpucoll
