#include "backends/cpu/grid.hpp"

#include "backends/cpu/grid_on.hpp"
#include "backends/cpu/machine.hpp"

namespace gpucoll {

void run_grid(Program& program) { GridOn<CpuMachine>::run(program); }

void run_grid_to_end(Program& program, Launcher& launcher) {
  GridOn<CpuMachine>::run_to_end(program, launcher);
}

void run_persistent_block(const PersistentArgs& args, uint32_t block, uint32_t blocks) {
  GridOn<CpuMachine>::run_persistent_block(args, block, blocks);
}

}  // namespace gpucoll
