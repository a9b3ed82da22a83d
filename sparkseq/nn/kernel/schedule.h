// The order in which a batch's tokens are computed.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

// Enough tokens to keep a product at full speed, and few enough that their gates stay in cache.
constexpr long kChunkTokens = 256;

// Sequences that advance together, longest first, so that those which have not ended are always the first few.
struct Team {
  std::vector<long> rows;
  std::vector<long> positions;  // Of its tokens in the padded batch, one time step after another.
  std::vector<long> steps{0};   // The bounds of its time steps, among `positions`.
  std::vector<long> chunks{0};  // The bounds, among `steps`, of runs of at most kChunkTokens tokens.
  long first_token = 0;         // Among those of all teams.

  void lay_out(const std::vector<std::vector<long>>& tokens) {
    for (size_t time = 0; time < tokens[rows[0]].size(); time++) {
      for (long row : rows)
        if (time < tokens[row].size()) positions.push_back(tokens[row][time]);
      steps.push_back(positions.size());
      if (steps.back() - steps[chunks.back()] > kChunkTokens) chunks.push_back(time);
    }
    if (!positions.empty()) chunks.push_back(steps.size() - 1);
  }
};

// The rows, dealt by length to a number of teams that `threads` divides. There are at least as many rows as threads.
inline std::vector<Team> schedule(const bool* is_token, long rows, long total_length, bool reverse, long threads) {
  std::vector<std::vector<long>> tokens(rows);
  for (long row = 0; row < rows; row++) {
    tokens[row].reserve(total_length);
    for (long position = row * total_length; position < (row + 1) * total_length; position++)
      if (is_token[position]) tokens[row].push_back(position);
    if (reverse) std::reverse(tokens[row].begin(), tokens[row].end());
  }
  std::vector<long> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](long a, long b) { return tokens[a].size() > tokens[b].size(); });

  std::vector<Team> teams(threads * ((rows - 1) / (threads * kChunkTokens) + 1));
  for (long place = 0; place < rows; place++) teams[place % teams.size()].rows.push_back(order[place]);
  long count = 0;
  for (Team& team : teams) {
    team.lay_out(tokens);
    team.first_token = count;
    count += team.positions.size();
  }
  return teams;
}
