// A cell run over a ragged batch, forward and backward.
//
// Each thread takes its own sequences from start to end, so threads never wait for each other. It works a chunk of
// time steps at a time: what does not depend on the state is one product for the whole chunk, while that is in cache.

#include <atomic>
#include <new>
#include <optional>

#include "cells.h"
#include "projection.h"

namespace {

void clear_padding(const Call& call, float* values, long width) {
  for (long position = 0; values && position < call.rows * call.total_length; position++)
    if (!call.is_token[position]) std::fill_n(values + position * width, width, 0.f);
}

// The units that fill a line have weights of zero, which make a NaN of an infinity. A product would spread that to
// the cell's own units, so they are cleared in whatever a product sums over.
class Filling {
  const long hidden;
  const bool exists;
  Bits own[kLine / kLanes];

 public:
  explicit Filling(const Call& call) : hidden(call.hidden), exists(call.units < hidden) {
    for (long i = 0; i < kLine; i++) own[i / kLanes][i % kLanes] = hidden - kLine + i < call.units ? ~0u : 0;
  }

  void clear(Matrix values, long rows, long parts) const {
    for (long row = 0; exists && row < rows; row++)
      for (long part = 1; part <= parts; part++)
        for (long i = 0; i < kLine / kLanes; i++) {
          Vec& units = at(values[row] + part * hidden - kLine + i * kLanes);
          units = (Vec)((Bits)units & own[i]);
        }
  }
};

// What both passes know.
template <class C>
struct Pass {
  const Call& call;
  const long hidden = call.hidden, gates = call.gates, late = C::kLateGates * hidden, early = gates - late;
  const long states = C::kStates * hidden, last_part = (C::kTape - 1) * hidden;
  const Matrix weight_hh{call.weight_hh, hidden}, projected{call.projected, gates};
  const Matrix whole_tape{call.tape, C::kTape * hidden + kLine};
  const Filling filling{call};
  Scratch state{kChunkTokens, states};

  Parts parts(float* row, long unit) const { return {row ? row + unit : nullptr, hidden}; }

  // A token's row of a matrix that has one for each row of the input's table.
  float* looked_up(Matrix rows, const Team& team, long token) const { return rows[call.lookup[team.positions[token]]]; }

  // The activations leave the memory idle, so what is needed next is fetched between them, a few lines at a time.
  void fetch(float* row, long count, long unit) const {
    for (long part = 0; part < count; part++) __builtin_prefetch(row + part * hidden + unit, 0, 2);
  }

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
  std::optional<Projection> projection;
  if (!call.lookup) projection.emplace(call);
  const Packed early(p.weight_hh.transposed(), p.hidden, p.early);
  const Packed late(p.weight_hh.from(p.early).transposed(), p.hidden, p.late);
  const Scratch recalled(kChunkTokens, p.gates), passing(call.tape ? 0 : kChunkTokens, C::kTape * p.hidden);

  auto time_step = [&](const Team& team, long token, long rows, Matrix tape) {
    auto view = [&](long i, long unit) -> Forward {
      return {p.parts(tape[i], unit), p.parts(recalled[i], unit), p.parts(p.state[i], unit),
              p.parts(call.peepholes, unit)};
    };
    p.each_unit(rows, [&](long i, long unit) {
      at(tape[i] + p.gates + unit) = p.masked(at(p.state[i] + unit), team.rows[i], unit);
    });
    p.filling.clear(tape.from(0, p.gates), rows, 1);
    multiply(tape.from(0, p.gates), rows, early, {call.bias_hh}, recalled);
    if constexpr (C::kLateGates) {
      p.each_unit(rows, [&](long i, long unit) { C::prepare(view(i, unit)); });
      p.filling.clear(tape.from(0, p.last_part), rows, 1);
      multiply(tape.from(0, p.last_part), rows, late, {call.bias_hh + p.early}, recalled.from(0, p.early));
    }
    const long last = team.positions.size() - 1;
    p.each_unit(rows, [&](long i, long unit) {
      const long later = std::min(token + rows + i, last);
      p.fetch(tape[later - token], C::kTape, unit);
      p.fetch(call.outputs + team.positions[token + i] * p.hidden, 1, unit);
      if (call.lookup) p.fetch(p.looked_up(p.projected, team, later), C::kGates, unit);
      C::advance(view(i, unit));
    });
  };

  for (size_t n = thread; n < teams.size(); n += call.threads) {
    const Team& team = teams[n];
    gather(call.state, team.rows.data(), team.rows.size(), p.states, p.state);
    for (size_t chunk = 0; chunk + 1 < team.chunks.size(); chunk++) {
      const long first = team.steps[team.chunks[chunk]], tokens = team.steps[team.chunks[chunk + 1]] - first;
      const Matrix tape = call.tape ? p.whole_tape.from(team.first_token + first) : Matrix(passing);
      if (projection) projection->of_tokens(&team.positions[first], tokens, tape);
      for (long time = team.chunks[chunk]; time < team.chunks[chunk + 1]; time++) {
        const long token = team.steps[time], rows = team.steps[time + 1] - token;
        for (long i = token; call.lookup && i < token + rows; i++)
          copy(p.looked_up(p.projected, team, i), p.gates, tape[i - first]);
        time_step(team, token, rows, tape.from(token - first));
        scatter(p.state, &team.positions[token], rows, p.hidden, call.outputs);
      }
    }
    scatter(p.state, team.rows.data(), team.rows.size(), p.states, call.state);
  }
}

template <class C>
void backward(const Call& call, const std::vector<Team>& teams, long thread) {
  const Pass<C> p{call};
  std::optional<ProjectionGradient> projection;
  if (!call.lookup) projection.emplace(call, thread);
  const Packed early(p.weight_hh, p.early, p.hidden), late(p.weight_hh.from(p.early), p.late, p.hidden);
  const Scratch d_gates(kChunkTokens, C::kAdds ? p.gates : 2 * p.gates), d_seen(kChunkTokens, p.hidden);
  const Matrix d_projected = d_gates, d_recalled = d_gates.from(0, C::kAdds ? 0 : p.gates);
  const Matrix d_table = p.projected.from(thread * call.distinct);
  const Matrix d_weight_hh = Matrix{call.d_weight_hh, p.hidden}.from(thread * p.gates);
  float* const d_peepholes = Matrix{call.d_peepholes, 3 * p.hidden}.from(thread).data;
  Packed read(kChunkTokens, p.hidden);

  // `token` is the time step's first within its team, and `offset` within its chunk.
  auto time_step = [&](const Team& team, long token, long rows, Matrix tape, long offset) {
    auto view = [&](long i, long unit) -> Backward {
      return {p.parts(tape[offset + i], unit),        p.parts(call.peepholes, unit),
              p.parts(p.state[i], unit),              p.parts(d_projected[offset + i], unit),
              p.parts(d_recalled[offset + i], unit),  p.parts(d_seen[i], unit),
              p.parts(d_peepholes, unit)};
    };
    p.each_unit(rows, [&](long i, long unit) {
      const long earlier = std::max(token - rows + i, 0L);
      p.fetch(tape[offset + earlier - token], C::kTape, unit);
      p.fetch(call.outputs + team.positions[earlier] * p.hidden, 1, unit);
      if (call.lookup) p.fetch(p.looked_up(d_table, team, token + i), C::kGates, unit);
      C::retreat(view(i, unit));
    });
    if constexpr (C::kLateGates) {
      p.filling.clear(d_recalled.from(offset, p.early), rows, C::kLateGates);
      multiply(d_recalled.from(offset, p.early), rows, late, {}, d_seen);
      p.each_unit(rows, [&](long i, long unit) { C::unprepare(view(i, unit)); });
    }
    p.filling.clear(d_gates.from(offset), rows, C::kAdds ? C::kGates : 2 * C::kGates);
    multiply(d_recalled.from(offset), rows, early, C::kLateGates ? Matrix(d_seen) : Matrix{}, d_seen);
    p.each_unit(rows, [&](long i, long unit) {
      at(p.state[i] + unit) += p.masked(at(d_seen[i] + unit), team.rows[i], unit);
    });
    for (long i = 0; i < rows; i++) {
      add(d_recalled[offset + i], p.gates, call.d_bias_hh + thread * p.gates);
      if (call.lookup) add(d_projected[offset + i], p.gates, p.looked_up(d_table, team, token + i));
    }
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
        time_step(team, token, rows, tape, token - first);
      }
      learn(d_recalled, tokens, p.early, tape.from(0, p.gates), read, d_weight_hh);
      const Matrix d_late = d_recalled.from(0, p.early);
      if (p.late) learn(d_late, tokens, p.late, tape.from(0, p.last_part), read, d_weight_hh.from(p.early));
      if (projection) projection->of_tokens(&team.positions[first], tokens, d_projected);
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

// Whether every thread had the memory that it needed. No exception may leave a thread, or the library.
template <class Work>
bool on_each_thread(const Call& call, Work work) {
  std::atomic<bool> had_memory = true;
#pragma omp parallel for num_threads(call.threads) if (call.threads > 1)
  for (long thread = 0; thread < call.threads; thread++) try {
      [[maybe_unused]] FlushDenormals flushing;
      work(thread);
    } catch (const std::bad_alloc&) {
      had_memory = false;
    }
  return had_memory;
}

bool recur(const Call& call, decltype(Equations::forward) pass) try {
  const auto teams = schedule(call.is_token, call.rows, call.total_length, call.reverse, call.threads);
  return on_each_thread(call, [&](long thread) { pass(call, teams, thread); });
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

long tape_width(long equations, long hidden) { return kEquations[equations].tape_parts * hidden + kLine; }

bool forward_pass(const Call& call) {
  clear_padding(call, call.outputs, call.hidden);
  if (call.lookup && !on_each_thread(call, [&](long thread) { Projection(call).of_table(thread); })) return false;
  return recur(call, kEquations[call.equations].forward);
}

bool backward_pass(const Call& call) {
  if (!recur(call, kEquations[call.equations].backward)) return false;
  if (call.lookup) return on_each_thread(call, [&](long thread) { ProjectionGradient(call, thread).of_table(); });
  clear_padding(call, call.d_x, call.inputs);
  return true;
}
}
