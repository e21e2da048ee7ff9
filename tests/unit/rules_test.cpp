// Tuning files, and which override applies to a call.

#include "core/tuning/rules.hpp"

#include "tests/support/draw.hpp"
#include "tests/support/scratch_file.hpp"

namespace gpucoll::test {
namespace {

using TuningFile = ScratchFile<load_rules>;

std::string file_of(const std::string& rules) {
  return R"({"version": 1, "rules": [)" + rules + "]}";
}

Rule draw_rule(Draw& draw) {
  const auto maybe = [&](int low, int high) {
    return draw.percent(50) ? draw.between(low, high) : 0;
  };
  Rule rule{static_cast<gpucoll_collective>(draw.between(0, coll_reduce_local - 1))};
  rule.ranks = maybe(8, 4096);
  rule.nodes = maybe(1, 8);
  rule.min_bytes = maybe(1, INT_MAX);
  if (draw.percent(50)) rule.max_bytes = rule.min_bytes + (draw.bits() >> 24);
  rule.forced = {static_cast<gpucoll_algorithm>(maybe(1, kAlgorithmNames.size() - 1)),
                 static_cast<gpucoll_protocol>(maybe(1, kProtocolNames.size() - 1)),
                 maybe(1, kMaxChannels), static_cast<uint32_t>(maybe(kChunkGranule, kMiB))};
  return rule;
}

TEST_F(TuningFile, OfVersion1Opens) {
  const Rules expected = {
      {coll_allreduce,
       16,
       2,
       1024,
       65536,
       {GPUCOLL_ALGORITHM_NVLS_TREE, GPUCOLL_PROTOCOL_SIMPLE, 8, 32768}},
      {.collective = coll_bcast, .forced = {.protocol = GPUCOLL_PROTOCOL_LL128}}};
  EXPECT_EQ(read(file_of(R"(
    {"collective": "allreduce", "ranks": 16, "nodes": 2, "min_bytes": 1024, "max_bytes": 65536,
     "algorithm": "nvls_tree", "protocol": "simple", "channels": 8, "chunk_bytes": 32768},
    {"collective": "bcast", "protocol": "ll128"})")),
            expected);
}

TEST_F(TuningFile, ToleratesCommentsCaseAndWindowsEncoding) {
  const Rules clean =
      read(file_of(R"({"collective": "bcast", "algorithm": "ring", "max_bytes": 1000})"));
  const Rules saved = read("\xEF\xBB\xBF// for the new rack\r\n" +
                           file_of("{\"algorithm\": \" Ring\",\r\n\t\"max_bytes\": 1e3, /* why */ "
                                   "\"collective\": \"BCAST\"}") +
                           "\r\n");
  EXPECT_EQ(saved, clean);
  EXPECT_EQ(fingerprint(saved), fingerprint(clean));
  EXPECT_NE(fingerprint({}), fingerprint(clean));
}

TEST_F(TuningFile, TakesTheSpellingsOfNccl) {
  EXPECT_EQ(read(file_of(R"({"collective": "bcast", "algorithm": "NVLSTree"})")),
            read(file_of(R"({"collective": "bcast", "algorithm": "nvls_tree"})")));
}

TEST_F(TuningFile, ErrorsNameThePlaceAndTheCause) {
  const auto expect = [&](const std::string& contents, const std::string& part) {
    const std::string message = complaint(contents);
    EXPECT_NE(message.find(part), std::string::npos) << message;
  };
  const auto second = [](const std::string& fields) {
    return file_of(R"({"collective": "bcast"}, {"collective": "scan", )" + fields + "}");
  };
  expect("{\"version\": 1,\n \"rules\": [,]}", "line 2, column 12");
  expect(R"({"version": 2, "rules": []})", "version");
  expect(file_of("{}"), "rules[0] lacks");
  expect(second(R"("algorithm": "rnig")"),
         R"(rules[1].algorithm is "rnig", and must be one of auto, ring,)");
  expect(second(R"("chanels": 4)"), "chanels");
  expect(second(R"("channels": 0)"), "rules[1].channels must be a whole number from 1 to 256");
  expect(second(R"("min_bytes": 9, "max_bytes": 8)"),
         "rules[1].max_bytes must be a whole number from 9");
  expect(second(R"("ranks": 2, "nodes": 3)"), "rules[1].nodes must be a whole number from 1 to 2");
  expect(second(R"("max_bytes": "1M")"), "rules[1].max_bytes must be a whole number");
  std::string many = R"({"collective": "scan"})";
  for (int i = 0; i < 4096; ++i) many += R"(, {"collective": "scan"})";
  expect(file_of(many), "4096");
}

TEST_F(TuningFile, RoundTripsRandomRulesAndSurvivesCorruption) {
  Draw draw({1});
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    Rules rules(draw.scaled(20));
    for (Rule& rule : rules) rule = draw_rule(draw);
    save_rules(rules, path);
    ASSERT_EQ(load_rules(path), rules);
    std::string contents;
    std::getline(std::ifstream(path), contents, '\0');
    contents[draw.bits() % contents.size()] = static_cast<char>(draw.bits());
    refused += complaint(contents).empty() ? 0 : 1;
  }
  EXPECT_GT(refused, 200);
}

TEST(Override, ComesFromTheCollectiveThenTheGeneralParameterThenTheFirstRule) {
  const Cluster cluster = Cluster::even(2, 4);
  const Override ring{GPUCOLL_ALGORITHM_RING};
  const Override tree{GPUCOLL_ALGORITHM_TREE};
  const Rules rules = {{.collective = coll_bcast, .ranks = 4, .forced = tree},
                       {.collective = coll_bcast, .nodes = 1, .forced = tree},
                       {coll_bcast, 8, 2, 100, 200, ring},
                       {.collective = coll_bcast, .min_bytes = 150, .forced = tree}};
  gpucoll_settings settings{};
  const auto forced = [&](gpucoll_collective collective, uint64_t bytes) {
    return find_override(settings, rules, plain_key(collective, cluster, {}, bytes));
  };
  EXPECT_EQ(forced(coll_bcast, 99), Override{});
  EXPECT_EQ(forced(coll_bcast, 100), ring);
  EXPECT_EQ(forced(coll_bcast, 200), ring);
  EXPECT_EQ(forced(coll_bcast, 201), tree);
  EXPECT_EQ(forced(coll_reduce, 200), Override{});
  settings.algorithm = GPUCOLL_ALGORITHM_TREE;
  settings.algorithm_of[coll_reduce] = GPUCOLL_ALGORITHM_RING;
  EXPECT_EQ(forced(coll_bcast, 200), tree);
  EXPECT_EQ(forced(coll_reduce, 200), ring);
}

TEST(Override, ThatNeedsExportsIsPredictedByEveryRank) {
  const Cluster cluster = Cluster::even(1, 4);
  const gpucoll_settings settings{};
  Draw draw({2});
  int needed = 0;
  for (int round = 0; round < 5000; ++round) {
    Rules rules(draw.between(0, 5));
    for (Rule& rule : rules) {
      rule = {draw.among({coll_allreduce, coll_alltoallv}), draw.among({0, 0, 4, 8}),
              draw.among({0, 1, 2})};
      rule.min_bytes = draw.between(0, 20);
      rule.max_bytes = rule.min_bytes + draw.between(0, 20);
      rule.forced = {draw.among(
          {GPUCOLL_ALGORITHM_RING, GPUCOLL_ALGORITHM_ZERO_COPY, GPUCOLL_ALGORITHM_DELEGATED})};
    }
    const int largest = draw.between(1, 40);
    const auto needs = [&](gpucoll_collective collective) {
      return find_override(settings, rules, plain_key(collective, cluster, {}, largest))
          .needs_exports();
    };
    ASSERT_EQ(may_need_exports(settings, rules, {}, coll_allreduce, 4, largest),
              needs(coll_allreduce));
    if (!needs(coll_alltoallv)) continue;
    ++needed;
    ASSERT_TRUE(may_need_exports(settings, rules, {}, coll_alltoallv, 4, draw.between(1, largest)));
  }
  EXPECT_GT(needed, 100);
}

}  // namespace
}  // namespace gpucoll::test
