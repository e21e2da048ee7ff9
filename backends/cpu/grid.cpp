#include "backends/cpu/grid.hpp"

#include "backends/cpu/grid_on.hpp"
#include "backends/cpu/machine.hpp"

namespace gpucoll {

void run_grid(Program& program) { GridOn<CpuMachine>::run(program); }

void run_unattended(Program& program) { GridOn<CpuMachine>::run_unattended(program); }

void run_persistent_block(const PersistentArgs& args, uint32_t block, uint32_t blocks) {
  GridOn<CpuMachine>::run_persistent_block(args, block, blocks);
}

}  // namespace gpucoll
