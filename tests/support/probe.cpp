#include "tests/support/probe.hpp"

#include <set>

#include "core/api/tool_hooks.hpp"

namespace gpucoll::test {
namespace {

Process& process() {
  if (component_engine() == nullptr) throw std::runtime_error("Open MPI has not loaded gpucoll");
  return component_engine()->process();
}

std::string join(const Statistics::Table& table, const std::string& collective, bool coarse) {
  std::set<std::string> paths;
  for (const auto& [key, totals] : table) {
    const bool on_kernels = key.second.find('/') != std::string::npos;
    if (key.first == collective) paths.insert(coarse && on_kernels ? "kernels" : key.second);
  }
  std::string joined;
  for (const std::string& path : paths) joined += (joined.empty() ? "" : "+") + path;
  return joined;
}

}  // namespace

gpucoll_settings& settings() { return const_cast<gpucoll_settings&>(process().settings); }

Traffic network_traffic() {
  const std::lock_guard lock(process().mutex);
  if (process().network() == nullptr) throw std::runtime_error("UCX has not started");
  return {process().network()->traffic().messages, process().network()->traffic().bytes};
}

uint64_t node_id() { return process().control().address().host; }

uint64_t counted(void* comm, gpucoll_counter counter) {
  return process().services.comm.team(comm)->team->counted(counter);
}

uint64_t mappings_by_peers() {
  uint64_t count = 0;
  for (const Export& place : process().control().own().exports) count += place.mappings;
  return count;
}

bool is_invited_to_bcast(void* comm, uint64_t bytes) {
  const uint64_t incarnation = process().services.comm.team(comm)->team->incarnation();
  return process().control().own().invitations.include({incarnation, coll_bcast, 0, bytes});
}

void set_fault(int fault) {
  const std::lock_guard lock(process().mutex);
  settings().fault = fault;
  process().reset_fallbacks();
}

std::string route_of(const std::function<void()>& call) {
  const std::optional seen = ToolHooks().watch(call);
  return seen ? seen->last_route.describe() : "no route";
}

Statistics::Table take_statistics() { return process().statistics.take(); }

std::string paths_of(const Statistics::Table& table, const std::string& collective) {
  return join(table, collective, false);
}

std::string kinds_of(const Statistics::Table& table, const std::string& collective) {
  return join(table, collective, true);
}

}  // namespace gpucoll::test
