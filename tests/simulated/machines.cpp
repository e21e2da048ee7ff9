#include "tests/simulated/machines.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace gpucoll::simulated {
namespace {

// clang-format off
//                     name        device  cc   SMs  memory kHz  bits  PCIe   NVLinks        C2C
constexpr Model kA100 {"A100",     0x20b0,  80, 108,  1'215'000, 5120, 4, 16, 12, 4, 25'000};
constexpr Model kH100 {"H100",     0x2330,  90, 132,  2'619'000, 5120, 5, 16, 18, 6, 26'562};
constexpr Model kGh200{"GH200",    0x2342,  90, 132,  2'619'000, 6144, 4,  1, 18, 6, 26'562, 10};
constexpr Model kB200 {"B200",     0x2901, 100, 148,  3'996'000, 7680, 5, 16, 18, 7, 53'125};
constexpr Model kL40s {"L40S",     0x26b9,  89, 142,  9'001'000,  384, 4, 16};
constexpr Model kRtx  {"RTX 4090", 0x2684,  89, 128, 10'501'000,  384, 4, 16};
/// An H100 with so few multiprocessors that its kernels take no time to simulate.
constexpr Model kSmall{"H100",     0x2330,  90,   4,  2'619'000, 5120, 5, 16, 18, 6, 26'562};

std::vector<Machine> all_machines() {
  using enum PeerAccess;
  const std::vector<Gpu> four = {
      {0, 0x10, 0x11, 0}, {0, 0x40, 0x41, 0}, {0, 0x80, 0x81, 1}, {0, 0xc0, 0xc1, 1}};
  const std::vector<Gpu> eight = {
      {0, 0x10, 0x11, 0}, {0, 0x30, 0x31, 0}, {0, 0x50, 0x51, 0}, {0, 0x60, 0x61, 0},
      {0, 0x90, 0x91, 1}, {0, 0xb0, 0xb1, 1}, {0, 0xc0, 0xc1, 1}, {0, 0xd0, 0xd1, 1}};
  const std::vector<Gpu> eight_on_two_switches = {
      {0, 0x10, 0x13, 0}, {0, 0x10, 0x14, 0}, {0, 0x10, 0x15, 0}, {0, 0x10, 0x16, 0},
      {0, 0x80, 0x83, 1}, {0, 0x80, 0x84, 1}, {0, 0x80, 0x85, 1}, {0, 0x80, 0x86, 1}};
  const std::vector<Gpu> four_superchips = {
      {0x09, 0, 1, 0}, {0x19, 0, 1, 1}, {0x29, 0, 1, 2}, {0x39, 0, 1, 3}};
  return {
      {.name = "small",        .model = kSmall, .gpus = four, .mesh = 4},
      {.name = "h100",         .model = kH100,  .gpus = eight, .nvswitch = true},
      {.name = "h100-no-nvml", .model = kH100,  .gpus = eight, .nvswitch = true, .has_nvml = false},
      {.name = "h100-cgroup",  .model = kH100,  .gpus = eight, .nvswitch = true, .confined = true},
      {.name = "b200",         .model = kB200,  .gpus = eight, .nvswitch = true},
      {.name = "b200-no-nvml", .model = kB200,  .gpus = eight, .nvswitch = true, .has_nvml = false},
      {.name = "a100-mesh",    .model = kA100,  .gpus = four, .mesh = 4},
      {.name = "a100-no-nvml", .model = kA100,  .gpus = four, .mesh = 4, .has_nvml = false},
      {.name = "a100-pairs",   .model = kA100,  .gpus = four, .mesh = 2, .beyond_switch = refused},
      {.name = "gh200",        .model = kGh200, .gpus = four_superchips, .mesh = 4},
      {.name = "pcie",         .model = kL40s,  .gpus = eight_on_two_switches},
      {.name = "pcie-iommu",   .model = kL40s,  .gpus = eight_on_two_switches,
       .beyond_switch = loses_writes},
      {.name = "no-peer-access", .model = kRtx, .gpus = four, .beyond_switch = refused}};
}
// clang-format on

Machine named_machine() {
  const char* name = std::getenv("GPUCOLL_MACHINE");
  std::string names;
  for (const Machine& one : all_machines()) {
    if (name == nullptr || one.name == name) return one;
    (names += ' ') += one.name;
  }
  std::fprintf(stderr, "GPUCOLL_MACHINE is '%s', but the machines are:%s\n", name, names.c_str());
  std::_Exit(EXIT_FAILURE);
}

/// Like CUDA, this ignores the list from its first bad entry on.
std::vector<int> read_visible_gpus() {
  const char* given = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(given != nullptr ? given : "0,1,2,3,4,5,6,7");
  std::vector<int> gpus;
  for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < machine().size(); list.ignore())
    gpus.push_back(gpu);
  return gpus;
}

}  // namespace

PeerAccess Machine::access(int gpu, int peer) const {
  if (!permits(peer)) return PeerAccess::refused;
  const bool near = on_nvlink(gpu, peer) || gpus[gpu].shares_switch(gpus[peer]);
  return near ? PeerAccess::works : beyond_switch;
}

bool Machine::permits(int gpu) const {
  return !confined || std::ranges::count(visible_gpus(), gpu) > 0;
}

std::string Machine::address(int gpu) const {
  char text[16];
  std::snprintf(text, sizeof text, "%04x:%02x:00.0", gpus[gpu].domain, gpus[gpu].bus);
  return text;
}

int Machine::find(const char* address) const {
  unsigned domain = 0;
  unsigned bus = 0;
  if (std::sscanf(address, "%x:%x:", &domain, &bus) != 2) return -1;
  for (int gpu = 0; gpu < size(); ++gpu) {
    if (gpus[gpu].domain == domain && gpus[gpu].bus == bus) return gpu;
  }
  return -1;
}

// These two are never destroyed, since threads may outlive static objects.
const Machine& machine() {
  static const Machine& named = *new Machine(named_machine());
  return named;
}

const std::vector<int>& visible_gpus() {
  static const std::vector<int>& gpus = *new std::vector(read_visible_gpus());
  return gpus;
}

}  // namespace gpucoll::simulated
