// Reads and writes the JSON files that users edit. A failure throws an `Error` that names the file,
// the place in the file and the cause.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "util/error.hpp"

namespace gpucoll {

using Json = nlohmann::ordered_json;

/// A JSON value, with its path for error messages, such as "gpus[0].numa".
struct Field {
  const Json& value;
  std::string path;

  template <class... Args>
  void require(bool holds, fmt::format_string<Args...> format, Args&&... args) const {
    if (!holds)
      throw Error(Error::Kind::usage, "{} {}", path.empty() ? "the file" : path,
                  fmt::format(format, std::forward<Args>(args)...));
  }

  [[nodiscard]] bool has(const char* key) const { return value.contains(key); }
  Field operator[](const std::string& key) const;
  /// Requires an object with no other keys.
  void allow(const std::set<std::string>& keys) const;

  [[nodiscard]] int64_t number(int64_t minimum, int64_t limit) const;
  [[nodiscard]] std::string name() const;
  /// Returns the index of this string in `names`, ignoring case.
  [[nodiscard]] int choice(std::span<const char* const> names) const;
  /// Returns the items of the list under `key`. A missing key counts as an empty list.
  [[nodiscard]] std::vector<Field> list(const char* key, size_t limit) const;
};

/// Parses a file, rejects a later "version", and calls `read`. Messages say "the `kind` file".
void read_json_file(const char* kind, const std::string& path, int version,
                    const std::function<void(const Field&)>& read);

/// Replaces the file atomically. After a failure, the old file is intact.
void write_json_file(const char* kind, const std::string& path, const std::string& contents);

}  // namespace gpucoll
