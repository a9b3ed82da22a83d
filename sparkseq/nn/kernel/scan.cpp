// A cell run over a ragged batch, forward and backward.
//
// Each thread takes its own direction and sequences from start to end, so threads never wait for each other. It works
// a chunk of time steps at a time: what does not depend on the state is one product for the whole chunk, while that is
// in cache.

#include <atomic>
#include <new>
#include <optional>

#include "cells.h"
#include "pooling.h"
#include "projection.h"

namespace {

void clear_padding(const Call& call, Matrix values, long width) {
  if (!values.data) return;
  for (long position = 0; position < call.rows * call.total_length; position++)
    if (!call.is_token[position]) std::fill_n(values[position], width, 0.f);
}

void clear_gradients(const Call& call, long share) {
  auto clear = [&](float* gradients, long size) {
    if (gradients) std::fill_n(gradients + share * size, size, 0.f);
  };
  clear(call.d_weight_ih, call.gates * call.inputs);
  clear(call.d_weight_hh, call.gates * call.hidden);
  clear(call.d_bias_ih, call.gates);
  clear(call.d_bias_hh, call.gates);
  clear(call.d_peepholes, 3 * call.hidden);
  clear(call.projected, call.distinct * call.gates);
}

// The units that pad `hidden` to a multiple of kLine have weights of zero, which make a NaN of an infinity. A product
// would spread that NaN to the real units, so the padding units are cleared in whatever a product sums over.
class PaddingUnits {
  const long hidden;
  const bool exists;
  Bits is_real[kLine / kLanes];

 public:
  explicit PaddingUnits(const Call& call) : hidden(call.hidden), exists(call.units < hidden) {
    for (long i = 0; i < kLine; i++) is_real[i / kLanes][i % kLanes] = hidden - kLine + i < call.units ? ~0u : 0;
  }

  void clear(Matrix values, long rows, long parts) const {
    if (!exists) return;
    for (long row = 0; row < rows; row++)
      for (long part = 1; part <= parts; part++)
        for (long i = 0; i < kLine / kLanes; i++) {
          Vec& units = at(values[row] + part * hidden - kLine + i * kLanes);
          units = (Vec)((Bits)units & is_real[i]);
        }
  }
};

// The sizes, views and helpers that the forward and backward passes share.
template <class C>
struct Pass {
  const Call& call;
  const long hidden = call.hidden;
  const long gates = call.gates;
  const long late = C::kLateGates * hidden;  // The width of the gates that need the reset gate first.
  const long early = C::kHasRecurrentProduct ? gates - late : 0;
  const long states = C::kStates * hidden;
  const long last_part = (C::kTape - 1) * hidden;
  const Matrix weight_hh{call.weight_hh, hidden};
  const Matrix projected{call.projected, gates};
  const Matrix whole_tape{call.tape, C::kTape * hidden + kLine};
  const Matrix outputs{call.outputs, call.output_stride};
  const PaddingUnits padding_units{call};
  Scratch state{kChunkTokens, states};

  Parts parts(float* row, long unit) const { return {row ? row + unit : nullptr, hidden}; }

  void load_state(const RowGroup& group) const {
    const long rows = group.rows.size();
    for (long part = 0; part < C::kStates; part++) {
      const Matrix to = state.from(0, part * hidden);
      if (float* from = part ? call.c_in : call.h_in) gather({from, hidden}, group.rows.data(), rows, hidden, to);
      else for (long i = 0; i < rows; i++) std::fill_n(to[i], hidden, 0.f);
    }
  }

  void store_state(const RowGroup& group) const {
    for (long part = 0; part < C::kStates; part++)
      if (float* to = part ? call.c_out : call.h_out)
        scatter(state.from(0, part * hidden), group.rows.data(), group.rows.size(), hidden, {to, hidden});
  }

  // A token's row of a matrix that has one for each row of the input's table.
  float* table_row(Matrix rows, const RowGroup& group, long token) const {
    return rows[call.lookup[group.positions[token]]];
  }

  // The activations leave the memory idle, so what is needed next is fetched between them, a few lines at a time.
  void prefetch(float* row, long count, long unit) const {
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
void forward(const Call& call, const std::vector<RowGroup>& groups, long share) {
  const Pass<C> p{call};
  std::optional<Projection> projection;
  if (!call.lookup) projection.emplace(call);
  const Packed early(p.weight_hh.transposed(), p.hidden, p.early);
  const Packed late(p.weight_hh.from(p.early).transposed(), p.hidden, p.late);
  const Scratch recurrent(kChunkTokens, p.gates);
  const Scratch scratch_tape(call.tape ? 0 : kChunkTokens, C::kTape * p.hidden);

  auto time_step = [&](const RowGroup& group, long token, long rows, Matrix tape) {
    auto view = [&](long i, long unit) -> ForwardArgs {
      return {p.parts(tape[i], unit), p.parts(recurrent[i], unit), p.parts(p.state[i], unit),
              p.parts(call.peepholes, unit)};
    };
    if constexpr (C::kHasRecurrentProduct) {
      p.each_unit(rows, [&](long i, long unit) {
        at(tape[i] + p.gates + unit) = p.masked(at(p.state[i] + unit), group.rows[i], unit);
      });
      p.padding_units.clear(tape.from(0, p.gates), rows, 1);
      multiply(tape.from(0, p.gates), rows, early, {call.bias_hh}, recurrent);
    }
    if constexpr (C::kLateGates) {
      p.each_unit(rows, [&](long i, long unit) { C::reset_forward(view(i, unit)); });
      p.padding_units.clear(tape.from(0, p.last_part), rows, 1);
      multiply(tape.from(0, p.last_part), rows, late, {call.bias_hh + p.early}, recurrent.from(0, p.early));
    }
    const long last = group.positions.size() - 1;
    p.each_unit(rows, [&](long i, long unit) {
      const long later = std::min(token + rows + i, last);
      p.prefetch(tape[later - token], C::kTape, unit);
      p.prefetch(p.outputs[group.positions[token + i]], 1, unit);
      if (call.lookup) p.prefetch(p.table_row(p.projected, group, later), C::kGates, unit);
      C::forward(view(i, unit));
    });
  };

  for (size_t n = share; n < groups.size(); n += call.shares) {
    const RowGroup& group = groups[n];
    p.load_state(group);
    for (size_t chunk = 0; chunk + 1 < group.chunks.size(); chunk++) {
      const long first = group.steps[group.chunks[chunk]];
      const long tokens = group.steps[group.chunks[chunk + 1]] - first;
      const Matrix tape = call.tape ? p.whole_tape.from(group.first_token + first) : Matrix(scratch_tape);
      if (projection) projection->of_tokens(&group.positions[first], tokens, tape);
      for (long time = group.chunks[chunk]; time < group.chunks[chunk + 1]; time++) {
        const long token = group.steps[time];
        const long rows = group.steps[time + 1] - token;
        if (call.lookup)
          for (long i = token; i < token + rows; i++)
            copy(p.table_row(p.projected, group, i), p.gates, tape[i - first]);
        time_step(group, token, rows, tape.from(token - first));
        scatter(p.state, &group.positions[token], rows, p.hidden, p.outputs);
      }
    }
    p.store_state(group);
  }
}

template <class C>
void backward(const Call& call, const std::vector<RowGroup>& groups, long share) {
  clear_gradients(call, share);
  const Pass<C> p{call};
  std::optional<ProjectionGradient> projection;
  if (!call.lookup) projection.emplace(call, share);
  const Packed early(p.weight_hh, p.early, p.hidden);
  const Packed late(p.weight_hh.from(p.early), p.late, p.hidden);
  const Scratch d_gates(kChunkTokens, C::kAddsProducts ? p.gates : 2 * p.gates);
  const Scratch d_masked_h(kChunkTokens, p.hidden);
  const Matrix d_projected = d_gates;
  const Matrix d_recurrent = d_gates.from(0, C::kAddsProducts ? 0 : p.gates);
  const Matrix d_table = p.projected.from(share * call.distinct);
  const Matrix d_weight_hh = Matrix{call.d_weight_hh, p.hidden}.from(share * p.gates);
  float* const d_peepholes = Matrix{call.d_peepholes, 3 * p.hidden}.from(share).data;
  Packed packed_input(kChunkTokens, p.hidden);

  // `token` is the time step's first within its group, and `offset` within its chunk.
  auto time_step = [&](const RowGroup& group, long token, long rows, Matrix tape, long offset) {
    auto view = [&](long i, long unit) -> BackwardArgs {
      return {p.parts(tape[offset + i], unit),         p.parts(call.peepholes, unit),
              p.parts(p.state[i], unit),               p.parts(d_projected[offset + i], unit),
              p.parts(d_recurrent[offset + i], unit),  p.parts(d_masked_h[i], unit),
              p.parts(d_peepholes, unit)};
    };
    p.each_unit(rows, [&](long i, long unit) {
      const long earlier = std::max(token - rows + i, 0L);
      p.prefetch(tape[offset + earlier - token], C::kTape, unit);
      if (call.outputs) p.prefetch(p.outputs[group.positions[earlier]], 1, unit);
      if (call.lookup) p.prefetch(p.table_row(d_table, group, token + i), C::kGates, unit);
      C::backward(view(i, unit));
    });
    if constexpr (C::kLateGates) {
      p.padding_units.clear(d_recurrent.from(offset, p.early), rows, C::kLateGates);
      multiply(d_recurrent.from(offset, p.early), rows, late, {}, d_masked_h);
      p.each_unit(rows, [&](long i, long unit) { C::reset_backward(view(i, unit)); });
    }
    p.padding_units.clear(d_gates.from(offset), rows, C::kAddsProducts ? C::kGates : 2 * C::kGates);
    if constexpr (C::kHasRecurrentProduct) {
      multiply(d_recurrent.from(offset), rows, early, C::kLateGates ? Matrix(d_masked_h) : Matrix{}, d_masked_h);
      p.each_unit(rows, [&](long i, long unit) {
        at(p.state[i] + unit) += p.masked(at(d_masked_h[i] + unit), group.rows[i], unit);
      });
    }
    for (long i = 0; i < rows; i++) {
      if (C::kHasRecurrentProduct) add(d_recurrent[offset + i], p.gates, call.d_bias_hh + share * p.gates);
      if (call.lookup) add(d_projected[offset + i], p.gates, p.table_row(d_table, group, token + i));
    }
  };

  for (size_t n = share; n < groups.size(); n += call.shares) {
    const RowGroup& group = groups[n];
    p.load_state(group);
    for (size_t chunk = group.chunks.size() - 1; chunk-- > 0;) {
      const long first = group.steps[group.chunks[chunk]];
      const long tokens = group.steps[group.chunks[chunk + 1]] - first;
      const Matrix tape = p.whole_tape.from(group.first_token + first);
      for (long time = group.chunks[chunk + 1]; time-- > group.chunks[chunk];) {
        const long token = group.steps[time];
        const long rows = group.steps[time + 1] - token;
        if (call.outputs)
          for (long i = 0; i < rows; i++) add(p.outputs[group.positions[token + i]], p.hidden, p.state[i]);
        time_step(group, token, rows, tape, token - first);
      }
      if (p.early) add_weight_gradient(d_recurrent, tokens, p.early, tape.from(0, p.gates), packed_input, d_weight_hh);
      const Matrix d_late = d_recurrent.from(0, p.early);
      const Matrix d_weight_late = d_weight_hh.from(p.early);
      if (p.late) add_weight_gradient(d_late, tokens, p.late, tape.from(0, p.last_part), packed_input, d_weight_late);
      if (projection) projection->of_tokens(&group.positions[first], tokens, d_projected);
    }
    p.store_state(group);
  }
}

struct Equations {
  long tape_parts;
  void (*forward)(const Call&, const std::vector<RowGroup>&, long);
  decltype(forward) backward;
};

template <class... C>
constexpr Equations kEquationsOf[] = {{C::kTape, forward<C>, backward<C>}...};

// In the order of `Equations` in library.py.
constexpr const Equations* kEquations = kEquationsOf<Rnn, Lstm<false>, Lstm<true>, Gru<true>, Gru<false>, MinGru>;

// Whether each task had the memory that it needed. No exception may leave a thread, or the library.
template <class Work>
bool in_parallel(long tasks, long threads, Work work) {
  std::atomic<bool> had_memory = true;
#pragma omp parallel for num_threads(threads) if (threads > 1)
  for (long task = 0; task < tasks; task++) try {
      work(task);
    } catch (const std::bad_alloc&) {
      had_memory = false;
    }
  return had_memory;
}

// A layer's directions, which differ only in their tensors and in `reverse`.
struct Directions {
  const Call* calls;
  long count, threads;

  template <class Work>
  bool each_share(Work work) const {
    return in_parallel(count * calls->shares, threads, [&](long task) {
      [[maybe_unused]] FlushDenormals flushing;
      work(calls[task / calls->shares], task % calls->shares);
    });
  }

  bool run(decltype(Equations::forward) pass) const try {
    std::vector<std::vector<RowGroup>> groups;
    for (const Call* call = calls; call < calls + count; call++)
      groups.push_back(schedule(call->is_token, call->rows, call->total_length, call->reverse, call->shares));
    return each_share([&](const Call& call, long share) { pass(call, groups[&call - calls], share); });
  } catch (const std::bad_alloc&) {
    return false;
  }
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

long tape_width(long equations, long hidden) { return kEquations[equations].tape_parts * hidden + kLine; }

bool forward_pass(const Call* calls, long count, long threads) {
  const Directions directions{calls, count, threads};
  for (long i = 0; i < count; i++) clear_padding(calls[i], {calls[i].outputs, calls[i].output_stride}, calls[i].hidden);
  auto project_table = [](const Call& call, long share) { Projection(call).of_table(share); };
  if (calls->lookup && !directions.each_share(project_table)) return false;
  return directions.run(kEquations[calls->equations].forward);
}

bool backward_pass(const Call* calls, long count, long threads) {
  const Directions directions{calls, count, threads};
  if (!directions.run(kEquations[calls->equations].backward)) return false;
  if (calls->lookup)
    return directions.each_share([](const Call& call, long share) { ProjectionGradient(call, share).of_table(); });
  for (long i = 0; i < count; i++) clear_padding(calls[i], {calls[i].d_x, calls[i].inputs}, calls[i].inputs);
  return true;
}

bool forward_maxima(const Maxima& m, long threads) {
  return in_parallel(m.rows, threads, [&](long row) { find_maxima(m, row); });
}

bool backward_maxima(const Maxima& m, long threads) {
  return in_parallel(m.rows, threads, [&](long row) { spread_gradient(m, row, Scratch(1, m.width).data); });
}
}
