// The tests that need no MPI.

#include "tests/support/tap.hpp"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return gpucoll::test::TapPrinter::run_all(new gpucoll::test::TapPrinter);
}
