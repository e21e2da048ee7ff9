// The stand-in driver's launches. A kernel runs on the calling thread, before its launch returns.

#include <algorithm>
#include <span>
#include <utility>

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/grid_on.hpp"
#include "kernels/program/occupy.hpp"
#include "tests/simulated/counting_machine.hpp"
#include "tests/simulated/entry.hpp"
#include "tests/simulated/pretence.hpp"

using namespace gpucoll;
using namespace simulated;

/// A graph has one kernel, and a copy of that kernel's program.
struct CUgraph_st {
  CUDA_KERNEL_NODE_PARAMS node;
  Program program;

  CUresult set(const CUDA_KERNEL_NODE_PARAMS& given) {
    node = given;
    program = *static_cast<const Program*>(given.kernelParams[0]);
    return CUDA_SUCCESS;
  }
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

/// On this machine a program ends at once.
struct SkippingMachine : CpuMachine {
  using CpuMachine::CpuMachine;
};

template <bool kPersistent>
void dispatch(SkippingMachine& machine, const Program& program, SharedMemory& /*shared*/) {
  exit_block(machine, program, {Cursor::Phase::done, 0, 0});
}

template <class T>
T& parameter(void** parameters, int index = 0) {
  return *static_cast<T*>(parameters[index]);
}

void run_copies(std::span<const Transfer> transfers) {
  CountingMachine machine(0, 1);
  for (const Transfer& transfer : transfers) {
    // A datatype's origin may lie anywhere, but its first byte lies in the buffer.
    const auto first_byte = [&](const Place& place) {
      return reinterpret_cast<void*>(place.origin +
                                     (place.spread ? transfer.first_run.offset : transfer.begin));
    };
    const uint64_t bytes = transfer.end - transfer.begin;
    machine.count_read(first_byte(transfer.from), bytes);
    if (machine.count_write(first_byte(transfer.to), bytes)) copy_on_host(transfer);
  }
}

template <class Machine>
void run_probes(const ProbeBatch& batch) {
  Machine machine(0, 1);
  for (Probe& probe : std::span(batch.probes, batch.count))
    Multicast::probe(machine, *batch.nvls.buffer, probe);
}

template <class Machine>
void run_programs(std::string_view kernel, unsigned blocks, void** parameters) {
  if (kernel == "gpucoll_persistent") {
    for (unsigned block = 0; block < blocks; ++block)
      GridOn<Machine>::run_persistent_block(parameter<PersistentArgs>(parameters), block, blocks);
    return;
  }
  Program program = parameter<Program>(parameters);
  // An emulated switch is made of ordinary loads and stores, as on the CPU backend.
  const bool emulates = program.nvls.buffer != nullptr && program.nvls.emulated;
  if (!std::exchange(program.unattended, false))
    return emulates ? run_grid(program) : GridOn<Machine>::run(program);
  emulates ? run_unattended(program) : GridOn<Machine>::run_unattended(program);
}

CUresult run_kernel(CUfunction function, unsigned columns, unsigned rows, unsigned threads,
                    void** parameters) {
  const device_memory::Access access;
  const std::string_view name = reinterpret_cast<const char*>(function);
  if (name == "gpucoll_copy") {
    run_copies(std::span(parameter<TransferBatch>(parameters).transfers, rows));
  } else if (name == "gpucoll_occupy") {
    *parameter<OccupyArgs>(parameters).missed = pretence.runs_kernel ? 1 : 0;
  } else if (name == "gpucoll_upload_args") {
    const UploadArgs& upload_args = parameter<UploadArgs>(parameters);
    std::copy_n(upload_args.packs, threads, upload_args.to);
  } else if (name == "gpucoll_signal_proxy") {
    const CpuMachine machine(0, 1);
    hand_to_proxy(machine, parameter<HostFlags*>(parameters), parameter<uint32_t>(parameters, 1),
                  parameter<uint32_t>(parameters, 2));
  } else if (name == "gpucoll_probe") {
    run_probes<CountingMachine>(parameter<ProbeBatch>(parameters));
  } else if (name == "gpucoll_emulated_probe") {
    run_probes<CpuMachine>(parameter<ProbeBatch>(parameters));
  } else if (pretence.skips_programs) {
    run_programs<SkippingMachine>(name, columns, parameters);
  } else {
    run_programs<CountingMachine>(name, columns, parameters);
  }
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

IN_CONTEXT(cuLaunchKernel,
           (CUfunction function, unsigned columns, unsigned rows, unsigned, unsigned threads,
            unsigned, unsigned, unsigned, CUstream, void** parameters, void**),
           return run_kernel(function, columns, rows, threads, parameters))
IN_CONTEXT(cuLaunchKernelEx,
           (const CUlaunchConfig* config, CUfunction function, void** parameters, void**),
           return run_kernel(function, config->gridDimX, config->gridDimY, config->blockDimX,
                             parameters))

IN_CONTEXT(cuGraphCreate, (CUgraph * graph, unsigned), return answer(graph, new CUgraph_st{}))
IN_CONTEXT(cuGraphDestroy, (CUgraph graph), delete graph; return CUDA_SUCCESS)
IN_CONTEXT(cuGraphAddKernelNode,
           (CUgraphNode*, CUgraph graph, const CUgraphNode*, size_t,
            const CUDA_KERNEL_NODE_PARAMS* node),
           return graph->set(*node))
IN_CONTEXT(cuGraphInstantiateWithFlags,
           (CUgraphExec * executable, CUgraph graph, unsigned long long),
           return answer(executable, new CUgraphExec_st{*graph}))
IN_CONTEXT(cuGraphExecDestroy, (CUgraphExec executable), delete executable; return CUDA_SUCCESS)
IN_CONTEXT(cuGraphExecKernelNodeSetParams,
           (CUgraphExec executable, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS* node),
           return executable->set(*node))
IN_CONTEXT(cuGraphLaunch, (CUgraphExec executable, CUstream), {
  void* parameter = &executable->program;
  const CUDA_KERNEL_NODE_PARAMS& node = executable->node;
  return run_kernel(node.func, node.gridDimX, node.gridDimY, node.blockDimX, &parameter);
})

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
