// Reports GoogleTest's results as lines of the Test Anything Protocol, which Automake counts.
#pragma once

#include <gtest/gtest.h>

#include <iostream>

namespace gpucoll::test {

class TapPrinter : public testing::EmptyTestEventListener {
 public:
  /// Takes the place of GoogleTest's own printer, and runs the tests.
  static int run_all(TapPrinter* printer) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(printer);
    return RUN_ALL_TESTS();
  }

  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (part.skipped()) reason_ = part.message();
    if (part.failed()) std::cerr << part << '\n';
  }

  void OnTestEnd(const testing::TestInfo& test) override { print(test, test.result()->Failed()); }

 protected:
  void print(const testing::TestInfo& test, bool failed) const {
    std::cout << (failed ? "not ok - " : "ok - ") << test.test_suite_name() << '.' << test.name()
              << (test.result()->Skipped() ? " # SKIP " + reason_ : "") << std::endl;
  }

 private:
  std::string reason_;
};

}  // namespace gpucoll::test
