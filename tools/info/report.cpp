#include "tools/info/report.hpp"

#include <iostream>

#include "util/error.hpp"

namespace gpucoll::info {

Report::Report(const std::string& path) : path_(path) {
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  if (rank_ != 0) return;
  file_.open(path);
  if (!file_) throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

void Report::heading(const std::string& title) {
  if (rank_ != 0) return;
  file_ << "\n== " << title << std::endl;
  std::cout << title << std::endl;
}

// This uses point-to-point messages, because the collectives are what is being tested.
void Report::add(const std::string& lines) {
  if (rank_ != 0) {
    MPI_Send(lines.data(), static_cast<int>(lines.size()), MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    return;
  }
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  file_ << lines;
  for (int rank = 1; rank < ranks; ++rank) {
    MPI_Status status;
    int bytes = 0;
    MPI_Probe(rank, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_CHAR, &bytes);
    std::string theirs(bytes, '\0');
    MPI_Recv(theirs.data(), bytes, MPI_CHAR, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    file_ << theirs;
  }
  file_.flush();
}

std::string Report::check(Outcome outcome, const std::string& what) {
  ++counts_.at(outcome);
  std::string line = fmt::format("{}{}\n", std::array{"PASS ", "FAIL ", "SKIP "}.at(outcome), what);
  if (outcome != pass) std::cout << line << std::flush;
  return line;
}

bool Report::finish() {
  MPI_Allreduce(MPI_IN_PLACE, counts_.data(), counts_.size(), MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (rank_ == 0) {
    const std::string totals = fmt::format("{} passed, {} failed, {} skipped", counts_[pass],
                                           counts_[fail], counts_[skip]);
    if (!(file_ << '\n' << totals << std::endl))
      throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
    std::cout << totals << ". The report is in " << path_ << std::endl;
  }
  return counts_[fail] == 0;
}

}  // namespace gpucoll::info
