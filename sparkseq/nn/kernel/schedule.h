// The order in which a batch's tokens are computed.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

// Enough tokens to keep a product at full speed, and few enough that their gates stay in cache.
constexpr long kChunkTokens = 256;

// Sequences that advance together, longest first, so that those which have not ended are always the first few.
struct RowGroup {
  std::vector<long> rows;
  std::vector<long> positions;  // Of its tokens in the padded batch, one time step after another.
  std::vector<long> steps{0};   // The bounds of its time steps, among `positions`.
  std::vector<long> chunks{0};  // The bounds, among `steps`, of runs of at most kChunkTokens tokens.
  long first_token = 0;         // Among those of all groups.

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

// Deals the rows by length to groups, whose number is a multiple of `shares`. `rows` is at least `shares`.
inline std::vector<RowGroup> schedule(const bool* is_token, long rows, long total_length, bool reverse, long shares) {
  std::vector<std::vector<long>> tokens(rows);
  for (long row = 0; row < rows; row++) {
    tokens[row].reserve(total_length);
    for (long position = row * total_length; position < (row + 1) * total_length; position++)
      if (is_token[position]) tokens[row].push_back(position);
    if (reverse) std::reverse(tokens[row].begin(), tokens[row].end());
  }
  std::vector<long> by_length(rows);
  std::iota(by_length.begin(), by_length.end(), 0);
  std::stable_sort(by_length.begin(), by_length.end(),
                   [&](long a, long b) { return tokens[a].size() > tokens[b].size(); });

  std::vector<RowGroup> groups(shares * ((rows - 1) / (shares * kChunkTokens) + 1));
  for (long i = 0; i < rows; i++) groups[i % groups.size()].rows.push_back(by_length[i]);
  long count = 0;
  for (RowGroup& group : groups) {
    group.lay_out(tokens);
    group.first_token = count;
    count += group.positions.size();
  }
  return groups;
}
