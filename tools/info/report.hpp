// The self-test's report file. Rank 0 writes it as the checks run, so that a check which hangs or
// crashes is named on its last line.
#pragma once

#include <mpi.h>

#include <array>
#include <fstream>
#include <string>

namespace gpucoll::info {

/// Every method is collective over MPI_COMM_WORLD.
class Report {
 public:
  enum Outcome { pass, fail, skip };

  explicit Report(const std::string& path);

  /// Writes rank 0's title to the report, and to standard output to show progress.
  void heading(const std::string& title);
  /// Appends every rank's lines, in the order of the ranks.
  void add(const std::string& lines);
  /// Counts one of this rank's checks, and returns its line for the next `add`.
  [[nodiscard]] std::string check(Outcome outcome, const std::string& what);
  /// Returns whether nothing has failed.
  bool finish();

 private:
  std::string path_;
  int rank_ = 0;
  std::ofstream file_;
  std::array<int, 3> counts_{};
};

}  // namespace gpucoll::info
