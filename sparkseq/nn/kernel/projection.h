// The product of the input, which does not depend on the state.
//
// Tokens that are rows of a table, as words are of their embeddings, often repeat. Then each row is projected once
// before the recurrence, and its tokens' gradients are added up before they go back through the product.
#pragma once

#include "call.h"
#include "product.h"
#include "schedule.h"

inline void copy(const float* from, long count, float* to) {
  for (long i = 0; i < count; i += kLanes) at(to + i) = at(from + i);
}

inline void add(const float* from, long count, float* to) {
  for (long i = 0; i < count; i += kLanes) at(to + i) += at(from + i);
}

inline void gather(Matrix all, const long* indices, long count, long width, Matrix to) {
  for (long i = 0; i < count; i++) copy(all[indices[i]], width, to[i]);
}

inline void scatter(Matrix from, const long* indices, long count, long width, Matrix all) {
  for (long i = 0; i < count; i++) copy(from[i], width, all[indices[i]]);
}

// Adds the gradient of a product's weights, given that of its result and its input. `packed` is room for the input.
inline void add_weight_gradient(Matrix d_product, long tokens, long width, Matrix input, Packed& packed,
                                Matrix d_weight) {
  packed.fill(input, tokens);
  multiply(d_product.transposed(), width, packed, d_weight, d_weight);
}

// Calls `work(first, count)` for a share of the table, a chunk at a time.
template <class Work>
void each_chunk_of_table(const Call& call, long share, Work work) {
  const long end = call.distinct * (share + 1) / call.shares;
  for (long first = call.distinct * share / call.shares; first < end; first += kChunkTokens)
    work(first, std::min(kChunkTokens, end - first));
}

class Projection {
  const Call& call;
  const Packed weights{Matrix{call.weight_ih, call.inputs}.transposed(), call.inputs, call.gates};
  const Scratch x{kChunkTokens, call.inputs};

 public:
  explicit Projection(const Call& call) : call(call) {}

  void of_tokens(const long* positions, long tokens, Matrix to) const {
    gather({call.x, call.inputs}, positions, tokens, call.inputs, x);
    multiply(x, tokens, weights, {call.bias_ih}, to);
  }

  void of_table(long share) const {
    const Matrix table{call.x, call.inputs};
    const Matrix projected{call.projected, call.gates};
    each_chunk_of_table(call, share, [&](long first, long count) {
      multiply(table.from(first), count, weights, {call.bias_ih}, projected.from(first));
    });
  }
};

class ProjectionGradient {
  const Call& call;
  const long share;
  const Packed weights{Matrix{call.weight_ih, call.inputs}, call.d_x ? call.gates : 0, call.inputs};
  const Scratch x{kChunkTokens, call.inputs};
  Packed packed_input{kChunkTokens, call.inputs};

  void backward(Matrix d_projected, long count, Matrix input, Matrix d_input) {
    const Matrix d_weight = Matrix{call.d_weight_ih, call.inputs}.from(share * call.gates);
    add_weight_gradient(d_projected, count, call.gates, input, packed_input, d_weight);
    for (long i = 0; i < count; i++) add(d_projected[i], call.gates, call.d_bias_ih + share * call.gates);
    if (call.d_x) multiply(d_projected, count, weights, {}, d_input);
  }

 public:
  ProjectionGradient(const Call& call, long share) : call(call), share(share) {}

  void of_tokens(const long* positions, long tokens, Matrix d_projected) {
    gather({call.x, call.inputs}, positions, tokens, call.inputs, x);
    backward(d_projected, tokens, x, x);
    if (call.d_x) scatter(x, positions, tokens, call.inputs, {call.d_x, call.inputs});
  }

  void of_table() {
    const Matrix table{call.x, call.inputs};
    const Matrix d_table{call.d_x, call.inputs};
    const Matrix d_projected{call.projected, call.gates};
    const Scratch total(kChunkTokens, call.gates);
    std::vector<char> is_read(call.distinct);
    for (long position = 0; position < call.rows * call.total_length; position++)
      if (call.is_token[position]) is_read[call.lookup[position]] = true;
    each_chunk_of_table(call, share, [&](long first, long count) {
      for (long i = 0; i < count; i++) {
        copy(d_projected[first + i], call.gates, total[i]);
        for (long from = 1; from < call.shares; from++)
          add(d_projected[from * call.distinct + first + i], call.gates, total[i]);
        // A row that no token reads has a gradient of zero, whose product with a NaN in the row would not be zero.
        if (is_read[first + i]) copy(table[first + i], call.inputs, x[i]);
        else std::fill_n(x[i], call.inputs, 0.f);
      }
      backward(total, count, x, d_table.from(first));
      if (!call.d_x) return;
      for (long row = first; row < first + count; row++)
        if (!is_read[row]) std::fill_n(d_table[row], call.inputs, 0.f);
    });
  }
};
