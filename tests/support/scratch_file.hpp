// A fixture for the files that users edit.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "util/error.hpp"

namespace gpucoll::test {

template <auto kLoad>
class ScratchFile : public testing::Test {
 protected:
  ~ScratchFile() override { std::remove(path.c_str()); }

  auto read(const std::string& contents) {
    std::ofstream(path, std::ios::binary) << contents;
    return kLoad(path);
  }

  /// Returns the part of the error message after the file's name, or nothing if the file is valid.
  std::string complaint(const std::string& contents) {
    try {
      read(contents);
    } catch (const Error& error) {
      const std::string message = error.what();
      const std::string lead = path + " cannot be used: ";
      EXPECT_NE(message.find(lead), std::string::npos) << message;
      return message.substr(message.find(lead) + lead.size());
    }
    return "";
  }

  const std::string path = fmt::format("{}gpucoll-{}.json", testing::TempDir(), getpid());
};

}  // namespace gpucoll::test
