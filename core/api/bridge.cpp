// The core's entry points for the component. No exception passes through them.
//
// This file holds the core's only process-wide state: the engine of the one rank that Open MPI runs
// here.

#include "core/api/bridge.h"

#include <unistd.h>

#include <iostream>

#include "backends/cpu/arithmetic.hpp"
#include "core/api/tool_hooks.hpp"
#include "core/report/job_report.hpp"

namespace {

using gpucoll::Engine;
using gpucoll::Request;

// A smart pointer would make a job that exits without MPI_Finalize wait for CUDA at exit.
Engine* engine = nullptr;
/// This lives as long as MPI_COMM_WORLD's team.
gpucoll::JobReport* job_report = nullptr;
bool has_printed_statistics = false;

void print_statistics_once() {
  if (engine->process().job.rank == 0 && !std::exchange(has_printed_statistics, true))
    print_statistics(engine->process());
}

/// A program that exits without MPI_Finalize aborts its job. A forked child does not.
void report_at_exit() {
  static const pid_t rank_pid = getpid();
  std::atexit([] {
    if (getpid() == rank_pid) gpucoll_report_abort();
  });
}

}  // namespace

void gpucoll::print_statistics(Process& process) {
  for (const auto& [key, totals] : process.statistics.take()) {
    std::cout << "gpucoll: " << key.first << ' ' << key.second << " calls=" << totals.calls
              << " bytes=" << totals.bytes;
    if (totals.zero_copy_calls > 0) std::cout << " zero_copy=" << totals.zero_copy_calls;
    std::cout << '\n';
  }
  if (const std::lock_guard lock(process.mutex); process.settings.stats && process.network()) {
    const gpucoll::Worker::Traffic sent = process.network()->traffic();
    std::cout << "gpucoll: network messages=" << sent.messages << " bytes=" << sent.bytes
              << " peers=" << process.network()->connected_peers() << " puts=" << sent.puts
              << " registrations=" << sent.registrations << '\n';
  }
  if (const gpucoll::PmlMailbox& pml = process.pml_mailbox;
      process.settings.stats && pml.sent_chunks() > 0)
    std::cout << "gpucoll: pml chunks=" << pml.sent_chunks() << " bytes=" << pml.sent_bytes()
              << '\n';
  std::cout.flush();
}

Engine* gpucoll::component_engine() { return engine; }

int gpucoll_open(const gpucoll_services* services, const gpucoll_settings* settings,
                 const gpucoll_job* job, const void** address, size_t* address_bytes) {
  try {
    engine = new Engine(*services, *settings, *job);
  } catch (const std::exception& error) {
    services->log.print(fmt::format("rank {} cannot start: {}", job->rank, error.what()).c_str());
    return gpucoll::error_code(*services, error);
  }
  if (settings->verbose > 0 && job->rank_on_node == 0 && !engine->process().backend) {
    engine->process().log.print("rank {} has no CUDA support, so all its buffers are host memory",
                                job->rank);
  }
  *address = engine->process().addresses().published().data();
  *address_bytes = engine->process().addresses().published().size();
  return 0;
}

void gpucoll_close() {
  if (engine == nullptr) return;
  print_statistics_once();
  has_printed_statistics = false;
  gpucoll::Datatype::forget_all();
  delete std::exchange(engine, nullptr);
}

gpucoll_team* gpucoll_team_create(const gpucoll_comm* comm) try {
  gpucoll_team* team = engine->create_team(*comm);
  if (comm->object == engine->process().services.world && gpucoll_reports()) {
    job_report = new gpucoll::JobReport(*team->team);
    report_at_exit();
  }
  return team;
} catch (const std::exception& error) {
  static_cast<void>(engine->process().report(error));
  return nullptr;
}

/// Open MPI frees MPI_COMM_WORLD after the fence in MPI_Finalize, so all ranks are here together.
void gpucoll_team_destroy(gpucoll_team* team) {
  if (job_report != nullptr && team != nullptr &&
      team->team->object() == engine->process().services.world) {
    print_statistics_once();  // The report's own messages are not to be counted.
    job_report->finish();
    delete std::exchange(job_report, nullptr);
  }
  delete team;
}

bool gpucoll_reports() { return engine->process().profile().is_on(); }

void gpucoll_report_abort() {
  if (job_report != nullptr) job_report->abort();
}

uint64_t gpucoll_team_count(gpucoll_team* team, gpucoll_counter counter) {
  return team->team->counted(counter);
}

int gpucoll_call(gpucoll_team* team, const gpucoll_args* args, void** request) try {
  return engine->call(*team, *args, request);
} catch (const std::exception& error) {
  return engine->process().report(error);
}

int gpucoll_request_start(gpucoll_request* request) try {
  engine->start(*reinterpret_cast<Request*>(request));
  return 0;
} catch (const std::exception& error) {
  return engine->process().report(error);
}

void gpucoll_request_destroy(gpucoll_request* request) {
  engine->destroy(reinterpret_cast<Request*>(request));
}

int gpucoll_progress() { return engine->poll(); }

void gpucoll_drop_note(void* note) { gpucoll::Datatype::drop_note(note); }

void gpucoll_reduce_on_host(gpucoll_element element, gpucoll_operator operation, const void* in,
                            void* in_out, uint64_t bytes) {
  gpucoll::reduce_on_host({static_cast<uint8_t>(element), static_cast<uint8_t>(operation)}, in,
                          in_out, bytes);
}
