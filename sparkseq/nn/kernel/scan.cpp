// A cell run over a ragged batch, forward and backward.
//
// Each thread takes its own sequences from start to end, so threads never wait for each other. It works a chunk of
// time steps at a time: what does not depend on the state is one product for the whole chunk, while that is in cache.

#include <atomic>
#include <new>
#include <type_traits>

#include "cells.h"
#include "product.h"
#include "schedule.h"

// `_Call` in library.py mirrors this. Every tensor is contiguous, and `inputs` and `hidden` are multiples of kLine.
struct Call {
  long equations, rows, total_length, inputs, hidden, reverse, threads;
  const bool* is_token;  // (rows, total_length)
  float* x;              // (rows, total_length, inputs)
  float* mask;           // (rows, hidden), or null
  float *weight_ih, *weight_hh, *bias_ih, *bias_hh, *peepholes;
  float* tape;     // (tokens, tape_width), or null if no backward pass follows
  float* state;    // (rows, states * hidden): the first on the way in, the last on the way out. Backward, the gradient.
  float* outputs;  // (rows, total_length, hidden). Backward, the gradient.
  float* d_x;      // Null if it is not wanted.
  float *d_weight_ih, *d_weight_hh, *d_bias_ih, *d_bias_hh, *d_peepholes;  // Zeros, and one of each for each thread.
};

namespace {

void copy(const float* from, long count, float* to) {
  for (long i = 0; i < count; i += kLanes) at(to + i) = at(from + i);
}

void add(const float* from, long count, float* to) {
  for (long i = 0; i < count; i += kLanes) at(to + i) += at(from + i);
}

void gather(const float* all, const long* indices, long count, long width, Matrix to) {
  for (long i = 0; i < count; i++) copy(all + indices[i] * width, width, to[i]);
}

void scatter(Matrix from, const long* indices, long count, long width, float* all) {
  for (long i = 0; i < count; i++) copy(from[i], width, all + indices[i] * width);
}

void clear_padding(const Call& call, float* values, long width) {
  for (long position = 0; values && position < call.rows * call.total_length; position++)
    if (!call.is_token[position]) std::fill_n(values + position * width, width, 0.f);
}

// What both passes know.
template <class C>
struct Pass {
  const Call& call;
  const long inputs = call.inputs, hidden = call.hidden;
  const long gates = C::kGates * hidden, late = C::kLateGates * hidden, early = gates - late;
  const long states = C::kStates * hidden, last_part = (C::kTape - 1) * hidden;
  const Matrix weight_ih{call.weight_ih, inputs}, weight_hh{call.weight_hh, hidden};
  const Matrix whole_tape{call.tape, C::kTape * hidden + kLine};
  Scratch x{kChunkTokens, inputs}, state{kChunkTokens, states};

  Parts parts(float* row, long unit) const { return {row ? row + unit : nullptr, hidden}; }

  Vec masked(Vec h, long row, long unit) const { return call.mask ? h * at(call.mask + row * hidden + unit) : h; }

  template <class Work>
  [[gnu::flatten]] void each_unit(long rows, Work work) const {
    for (long i = 0; i < rows; i++)
      for (long unit = 0; unit < hidden; unit += kLanes) work(i, unit);
  }
};

template <class C>
void forward(const Call& call, const std::vector<Team>& teams, long thread) {
  const Pass<C> p{call};
  const Packed projection(p.weight_ih.transposed(), p.inputs, p.gates);
  const Packed early(p.weight_hh.transposed(), p.hidden, p.early);
  const Packed late(p.weight_hh.from(p.early).transposed(), p.hidden, p.late);
  const Scratch recalled(kChunkTokens, p.gates), passing(call.tape ? 0 : kChunkTokens, C::kTape * p.hidden);

  auto time_step = [&](const Team& team, long rows, Matrix tape) {
    auto view = [&](long i, long unit) -> Forward {
      return {p.parts(tape[i], unit), p.parts(recalled[i], unit), p.parts(p.state[i], unit),
              p.parts(call.peepholes, unit)};
    };
    p.each_unit(rows, [&](long i, long unit) {
      at(tape[i] + p.gates + unit) = p.masked(at(p.state[i] + unit), team.rows[i], unit);
    });
    multiply(tape.from(0, p.gates), rows, early, {call.bias_hh}, recalled);
    if constexpr (C::kLateGates) {
      p.each_unit(rows, [&](long i, long unit) { C::prepare(view(i, unit)); });
      multiply(tape.from(0, p.last_part), rows, late, {call.bias_hh + p.early}, recalled.from(0, p.early));
    }
    p.each_unit(rows, [&](long i, long unit) { C::advance(view(i, unit)); });
  };

  for (size_t n = thread; n < teams.size(); n += call.threads) {
    const Team& team = teams[n];
    gather(call.state, team.rows.data(), team.rows.size(), p.states, p.state);
    for (size_t chunk = 0; chunk + 1 < team.chunks.size(); chunk++) {
      const long first = team.steps[team.chunks[chunk]], tokens = team.steps[team.chunks[chunk + 1]] - first;
      const Matrix tape = call.tape ? p.whole_tape.from(team.first_token + first) : Matrix(passing);
      gather(call.x, &team.positions[first], tokens, p.inputs, p.x);
      multiply(p.x, tokens, projection, {call.bias_ih}, tape);
      for (long time = team.chunks[chunk]; time < team.chunks[chunk + 1]; time++) {
        const long token = team.steps[time], rows = team.steps[time + 1] - token;
        time_step(team, rows, tape.from(token - first));
        scatter(p.state, &team.positions[token], rows, p.hidden, call.outputs);
      }
    }
    scatter(p.state, team.rows.data(), team.rows.size(), p.states, call.state);
  }
}

template <class C>
void backward(const Call& call, const std::vector<Team>& teams, long thread) {
  const Pass<C> p{call};
  const Packed projection(p.weight_ih, call.d_x ? p.gates : 0, p.inputs);
  const Packed early(p.weight_hh, p.early, p.hidden), late(p.weight_hh.from(p.early), p.late, p.hidden);
  const Scratch d_gates(kChunkTokens, C::kAdds ? p.gates : 2 * p.gates), d_seen(kChunkTokens, p.hidden);
  const Matrix d_projected = d_gates, d_recalled = d_gates.from(0, C::kAdds ? 0 : p.gates);
  const Matrix d_weight_ih = Matrix{call.d_weight_ih, p.inputs}.from(thread * p.gates);
  const Matrix d_weight_hh = Matrix{call.d_weight_hh, p.hidden}.from(thread * p.gates);
  float* const d_peepholes = Matrix{call.d_peepholes, 3 * p.hidden}.from(thread).data;
  Packed read_x(kChunkTokens, p.inputs), read_h(kChunkTokens, p.hidden);

  // `offset` is the time step's first token within its chunk.
  auto time_step = [&](const Team& team, long rows, Matrix tape, long offset) {
    auto view = [&](long i, long unit) -> Backward {
      return {p.parts(tape[offset + i], unit),        p.parts(call.peepholes, unit),
              p.parts(p.state[i], unit),              p.parts(d_projected[offset + i], unit),
              p.parts(d_recalled[offset + i], unit),  p.parts(d_seen[i], unit),
              p.parts(d_peepholes, unit)};
    };
    p.each_unit(rows, [&](long i, long unit) {
      const Parts earlier = p.parts(tape[offset + i - rows], unit);  // The tape has long left the cache.
      for (long part = 0; part < C::kTape; part++) __builtin_prefetch(&earlier[part], 0, 2);
      C::retreat(view(i, unit));
    });
    if constexpr (C::kLateGates) {
      multiply(d_recalled.from(offset, p.early), rows, late, {}, d_seen);
      p.each_unit(rows, [&](long i, long unit) { C::unprepare(view(i, unit)); });
    }
    multiply(d_recalled.from(offset), rows, early, C::kLateGates ? Matrix(d_seen) : Matrix{}, d_seen);
    p.each_unit(rows, [&](long i, long unit) {
      at(p.state[i] + unit) += p.masked(at(d_seen[i] + unit), team.rows[i], unit);
    });
  };

  auto learn = [](Matrix d_product, long tokens, long width, Packed& read, Matrix input, Matrix d_weight) {
    read.fill(input, tokens);
    multiply(d_product.transposed(), width, read, d_weight, d_weight);
  };

  for (size_t n = thread; n < teams.size(); n += call.threads) {
    const Team& team = teams[n];
    gather(call.state, team.rows.data(), team.rows.size(), p.states, p.state);
    for (size_t chunk = team.chunks.size() - 1; chunk-- > 0;) {
      const long first = team.steps[team.chunks[chunk]], tokens = team.steps[team.chunks[chunk + 1]] - first;
      const Matrix tape = p.whole_tape.from(team.first_token + first);
      for (long time = team.chunks[chunk + 1]; time-- > team.chunks[chunk];) {
        const long token = team.steps[time], rows = team.steps[time + 1] - token;
        for (long i = 0; i < rows; i++) add(call.outputs + team.positions[token + i] * p.hidden, p.hidden, p.state[i]);
        time_step(team, rows, tape, token - first);
      }
      gather(call.x, &team.positions[first], tokens, p.inputs, p.x);
      learn(d_projected, tokens, p.gates, read_x, p.x, d_weight_ih);
      learn(d_recalled, tokens, p.early, read_h, tape.from(0, p.gates), d_weight_hh);
      const Matrix d_late = d_recalled.from(0, p.early);
      if (p.late) learn(d_late, tokens, p.late, read_h, tape.from(0, p.last_part), d_weight_hh.from(p.early));
      for (long i = 0; i < tokens; i++) {
        add(d_projected[i], p.gates, call.d_bias_ih + thread * p.gates);
        add(d_recalled[i], p.gates, call.d_bias_hh + thread * p.gates);
      }
      if (call.d_x) {
        multiply(d_projected, tokens, projection, {}, p.x);
        scatter(p.x, &team.positions[first], tokens, p.inputs, call.d_x);
      }
    }
    scatter(p.state, team.rows.data(), team.rows.size(), p.states, call.state);
  }
}

struct Equations {
  long tape_parts;
  void (*forward)(const Call&, const std::vector<Team>&, long);
  decltype(forward) backward;
};

template <class... C>
constexpr Equations kTable[] = {{C::kTape, forward<C>, backward<C>}...};

// In the order of `Equations` in library.py.
constexpr const Equations* kEquations = kTable<Rnn, Lstm<false>, Lstm<true>, Gru<true>, Gru<false>>;

bool run(const Call& call, decltype(Equations::forward) pass) try {
  const auto teams = schedule(call.is_token, call.rows, call.total_length, call.reverse, call.threads);
  std::atomic<bool> had_memory = true;
#pragma omp parallel for num_threads(call.threads) if (call.threads > 1)
  for (long thread = 0; thread < call.threads; thread++) try {
      [[maybe_unused]] FlushDenormals flushing;
      pass(call, teams, thread);
    } catch (const std::bad_alloc&) {
      had_memory = false;
    }
  return had_memory;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace

// The passes return whether they had the memory that they needed.
#pragma GCC visibility push(default)
extern "C" {

long tape_width(long equations, long hidden) { return kEquations[equations].tape_parts * hidden + kLine; }

bool forward_pass(const Call* call) {
  clear_padding(*call, call->outputs, call->hidden);
  return run(*call, kEquations[call->equations].forward);
}

bool backward_pass(const Call* call) {
  clear_padding(*call, call->d_x, call->inputs);
  return run(*call, kEquations[call->equations].backward);
}
}
