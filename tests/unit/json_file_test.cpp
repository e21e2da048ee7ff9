// Tests every message of util/json_file.cpp, word for word.

#include "util/json_file.hpp"

#include <gtest/gtest.h>

#include <filesystem>

#include "tests/support/scratch_file.hpp"

namespace gpucoll::test {
namespace {

/// Reads a file such as {"version": 1, "items": [{"size": 1, "color": "red"}]}.
std::vector<int> load_colors(const std::string& path) {
  constexpr std::array kColors = {"red", "green"};
  std::vector<int> colors;
  read_json_file("sample", path, 2, [&](const Field& file) {
    for (const Field& item : file.list("items", 2)) {
      item.allow({"size", "color"});
      colors.insert(colors.end(), item["size"].number(1, 9), item["color"].choice(kColors));
    }
  });
  return colors;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::usage);
    return error.what();
  }
  return "no error";
}

class JsonFile : public ScratchFile<load_colors> {
 protected:
  std::string error_in(const std::string& contents) {
    const std::string message = error_of([&] { read(contents); });
    const std::string lead = "the sample file " + path + " cannot be used: ";
    return message.starts_with(lead) ? message.substr(lead.size()) : "unexpected: " + message;
  }

  std::string error_in_item(const std::string& item) {
    return error_in(R"({"version": 1, "items": [{"size": 1, "color": "red"}, )" + item + "]}");
  }
};

TEST_F(JsonFile, IsReadIfItIsGood) {
  EXPECT_EQ(read(R"({"version": 2, "items": [{"size": 2, "color": " GREEN "}]})"),
            std::vector({1, 1}));
  EXPECT_TRUE(read(R"({"version": 1})").empty());
}

TEST_F(JsonFile, ErrorsInKeysQuoteTheKeys) {
  EXPECT_EQ(error_in_item(R"({"color": "red"})"), R"(items[1] lacks "size")");
  EXPECT_EQ(error_in_item("7"), "items[1] must be an object");
  EXPECT_EQ(error_in_item(R"({"{}\n": 1})"),
            R"(items[1] has the unknown key "{}\n". It takes ["color","size"])");
}

TEST_F(JsonFile, ErrorsInValuesSayWhatIsValid) {
  for (const char* size : {"0", "10", "1.5", R"("1")"}) {
    EXPECT_EQ(error_in_item(fmt::format(R"({{"size": {}, "color": "red"}})", size)),
              "items[1].size must be a whole number from 1 to 9");
  }
  for (const char* color : {"1", R"(" ")"}) {
    EXPECT_EQ(error_in_item(fmt::format(R"({{"size": 1, "color": {}}})", color)),
              "items[1].color must be a name in quotes");
  }
  EXPECT_EQ(error_in_item(R"({"size": 1, "color": "{blue}"})"),
            R"(items[1].color is "{blue}", and must be one of ["red","green"])");
  EXPECT_EQ(error_in_item("{}, {}"), "items must be a list of up to 2");
  EXPECT_EQ(error_in(R"({"version": 1, "items": {}})"), "items must be a list of up to 2");
}

TEST_F(JsonFile, ErrorsInTheWholeFileNameTheCause) {
  EXPECT_EQ(error_of([&] { load_colors(path); }),
            "the sample file " + path + " cannot be used: No such file or directory");
  EXPECT_EQ(error_in(std::string((1 << 20) + 1, ' ')), "it is larger than 1 MiB");
  EXPECT_EQ(error_in({"{\0}\0", 4}), "it is not UTF-8 text");
  EXPECT_TRUE(error_in("{\n]").starts_with("parse error at line 2, column 1: "));
  EXPECT_EQ(error_in("[]"), "the file must be an object");
  EXPECT_EQ(error_in("{}"), R"(the file lacks "version")");
  EXPECT_EQ(error_in(R"({"version": 0})"), "version must be a whole number from 1 to 2147483647");
  EXPECT_EQ(error_in(R"({"version": 3})"), "the file has version 3, which needs a later gpucoll");
}

TEST_F(JsonFile, AFailedSaveNamesTheCauseAndLeavesNoTemporaryFile) {
  std::filesystem::create_directory(path);
  EXPECT_EQ(error_of([&] { write_json_file("sample", path, "{}"); }),
            "the sample cannot be saved to " + path + ": Is a directory");
  EXPECT_FALSE(std::filesystem::exists(fmt::format("{}.{}", path, getpid())));
}

}  // namespace
}  // namespace gpucoll::test
