// The self-test's one report. Rank 0 writes it as the checks go, so that one which hangs or crashes
// is named on its last line.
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

  /// Rank 0's is taken. It also goes to standard output, to show progress.
  void heading(const std::string& title);
  /// Every rank's, in order of rank.
  void add(const std::string& lines);
  /// Notes one of this rank's checks, for the next `add`.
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
