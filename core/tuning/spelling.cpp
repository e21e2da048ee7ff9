#include "core/tuning/spelling.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cmath>
#include <cstdint>
#include <numeric>

namespace gpucoll::spelling {
namespace {

constexpr std::string_view kBlanks = " \t\r\n\f\v";

struct TimeUnit {
  std::string_view words;
  double seconds;
};

constexpr TimeUnit kTimeUnits[] = {
    {"ns nsec nanosecond nanoseconds", 1e-9},
    {"us \u00b5s \u03bcs usec microsecond microseconds", 1e-6},
    {"ms msec millisecond milliseconds", 1e-3},
    {"s sec secs second seconds", 1},
    {"m min mins minute minutes", 60},
    {"h hr hrs hour hours", 3600},
    {"d day days", 86400},
};

char lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

std::string_view trim(std::string_view typed) {
  typed.remove_prefix(std::min(typed.find_first_not_of(kBlanks), typed.size()));
  return typed.substr(0, typed.find_last_not_of(kBlanks) + 1);
}

bool is_separator(char letter) { return letter == '_' || letter == '-' || letter == ' '; }

bool is_word(std::string_view typed, std::string_view word) {
  // A leading hyphen is a minus sign.
  if (typed.empty() || is_separator(typed.front())) return false;
  for (const char letter : word) {
    if (is_separator(letter)) continue;
    while (!typed.empty() && is_separator(typed.front())) typed.remove_prefix(1);
    if (typed.empty() || lower(typed.front()) != letter) return false;
    typed.remove_prefix(1);
  }
  return typed.empty();
}

/// Takes a number off the front of the text.
std::optional<double> take_number(std::string_view& typed) {
  if (typed.starts_with('+') && !typed.starts_with("+-")) typed.remove_prefix(1);
  double value = 0;
  std::from_chars_result read{};
  if (typed.starts_with("0x") || typed.starts_with("0X")) {
    uint32_t whole = 0;
    read = std::from_chars(typed.data() + 2, typed.data() + typed.size(), whole, 16);
    value = whole;
  } else {
    read = std::from_chars(typed.data(), typed.data() + typed.size(), value);
  }
  if (read.ec != std::errc() || !std::isfinite(value)) return std::nullopt;
  typed.remove_prefix(read.ptr - typed.data());
  return value;
}

}  // namespace

std::string_view unwrap(std::string_view typed) {
  typed = trim(typed);
  const bool quoted = typed.size() >= 2 && typed.front() == typed.back() &&
                      (typed.front() == '"' || typed.front() == '\'');
  return quoted ? trim(typed.substr(1, typed.size() - 2)) : typed;
}

std::string_view without_comment(std::string_view typed) {
  for (size_t i = 0; i < typed.size(); ++i) {
    if (typed[i] == '#' && (i == 0 || kBlanks.find(typed[i - 1]) != std::string_view::npos))
      return typed.substr(0, i);
  }
  return typed;
}

bool is_among(std::string_view typed, std::string_view words) {
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    if (is_word(typed, word)) return true;
    words = trim(words.substr(word.size()));
  }
  return false;
}

std::optional<double> number(std::string_view typed) {
  const std::optional value = take_number(typed);
  return typed.empty() ? value : std::nullopt;
}

std::optional<double> duration(std::string_view typed, double unit_seconds) {
  const std::optional value = take_number(typed);
  if (!value || typed.empty()) return value;
  for (const TimeUnit& unit : kTimeUnits) {
    if (is_among(trim(typed), unit.words)) return *value * (unit.seconds / unit_seconds);
  }
  return std::nullopt;
}

int edits_between(std::string_view typed, std::string_view name) {
  // One row of Levenshtein's table.
  std::array<int, 128> row{};
  if (name.size() >= row.size()) return INT_MAX;
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : typed) {
    int diagonal = row[0]++;
    for (size_t i = 1; i <= name.size(); ++i) {
      const int replaced = diagonal + (lower(letter) == lower(name[i - 1]) ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row[name.size()];
}

}  // namespace gpucoll::spelling
