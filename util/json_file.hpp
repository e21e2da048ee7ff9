// The JSON files that users keep and edit. A failure throws an `Error` that names the file, the
// place in it and the cause.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "util/error.hpp"

namespace gpucoll {

using Json = nlohmann::ordered_json;

/// A value, and the way to it for messages.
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
  /// Its place among `names`, whatever its case.
  [[nodiscard]] int choice(std::span<const char* const> names) const;
  /// A list that is left out is empty.
  [[nodiscard]] std::vector<Field> list(const char* key, size_t limit) const;
};

/// Calls `read` with an object whose "version" is no later than `version`. `kind` names such files.
void read_json_file(const char* kind, const std::string& path, int version,
                    const std::function<void(const Field&)>& read);

/// Replaces the file all at once, or leaves it whole.
void write_json_file(const char* kind, const std::string& path, const std::string& contents);

}  // namespace gpucoll
