// Each cell's equations and their derivatives, on one register of a token's units.
//
// `advance` finds the projected input in the first parts of the token's tape, and leaves there what `retreat` needs.
// The part after the gates is `seen`: h as the recurrent product saw it, through any dropout mask.
// `retreat` turns the gradient of the new state into that of the old, apart from what goes through `seen`.
#pragma once

#include "vector.h"

// The same units in each part of a row, such as its four gates.
struct Parts {
  float* data;
  long width;
  Vec& operator[](long part) const { return at(data + part * width); }
};

struct Forward { Parts tape, recalled, state, peepholes; };
struct Backward { Parts tape, peepholes, d_state, d_projected, d_recalled, d_seen, d_peepholes; };

inline Vec sigmoid_slope(Vec y) { return y * (1 - y); }
inline Vec tanh_slope(Vec y) { return 1 - y * y; }

struct Cell {
  static constexpr long kStates = 1;
  // The last gates, whose recurrent product reads the tape's last part in place of `seen`. `prepare` writes that.
  static constexpr long kLateGates = 0;
  // Whether a gate's two products are simply added, so that they have one gradient.
  static constexpr bool kAdds = true;
};

struct Rnn : Cell {
  enum { kOutput, kGates, kTape };

  static void advance(const Forward& v) { v.state[0] = v.tape[kOutput] = tanh(v.tape[kOutput] + v.recalled[kOutput]); }

  static void retreat(const Backward& v) {
    v.d_projected[kOutput] = v.d_state[0] * tanh_slope(v.tape[kOutput]);
    v.d_state[0] = Vec{};
  }
};

template <bool kPeepholes>
struct Lstm : Cell {
  static constexpr long kStates = 2;
  enum { kWrite, kKeep, kCandidate, kShow, kGates, kOldMemory, kTape };

  static void advance(const Forward& v) {
    auto input = [&](long gate) { return v.tape[gate] + v.recalled[gate]; };
    auto gate = [&](long gate, long hole, Vec c) {
      return v.tape[gate] = sigmoid(kPeepholes ? input(gate) + v.peepholes[hole] * c : input(gate));
    };
    Vec old = v.tape[kOldMemory] = v.state[1];
    Vec candidate = v.tape[kCandidate] = tanh(input(kCandidate));
    Vec c = v.state[1] = gate(kKeep, 1, old) * old + gate(kWrite, 0, old) * candidate;
    v.state[0] = gate(kShow, 2, c) * tanh(c);
  }

  static void retreat(const Backward& v) {
    Vec write = v.tape[kWrite], keep = v.tape[kKeep], candidate = v.tape[kCandidate], show = v.tape[kShow];
    Vec old = v.tape[kOldMemory], c = keep * old + write * candidate, shown = tanh(c), d_h = v.d_state[0];
    Vec d_show = v.d_projected[kShow] = d_h * shown * sigmoid_slope(show);
    Vec d_c = v.d_state[1] + d_h * show * tanh_slope(shown);
    if (kPeepholes) d_c += d_show * v.peepholes[2];
    Vec d_write = v.d_projected[kWrite] = d_c * candidate * sigmoid_slope(write);
    Vec d_keep = v.d_projected[kKeep] = d_c * old * sigmoid_slope(keep);
    v.d_projected[kCandidate] = d_c * write * tanh_slope(candidate);
    v.d_state[0] = Vec{};
    v.d_state[1] = d_c * keep;
    if (kPeepholes) {
      v.d_state[1] += d_write * v.peepholes[0] + d_keep * v.peepholes[1];
      v.d_peepholes[0] += d_write * old;
      v.d_peepholes[1] += d_keep * old;
      v.d_peepholes[2] += d_show * c;
    }
  }
};

template <bool kResetAfter>
struct Gru : Cell {
  static constexpr long kLateGates = !kResetAfter;
  static constexpr bool kAdds = !kResetAfter;
  // kReach is the candidate's recurrent product before the reset gate acts on it, or else that product's input.
  enum { kReset, kKeep, kCandidate, kGates, kOld, kReach, kTape };

  static Vec gate(const Forward& v, long gate) { return v.tape[gate] = sigmoid(v.tape[gate] + v.recalled[gate]); }

  static void prepare(const Forward& v) { v.tape[kReach] = gate(v, kReset) * v.tape[kGates]; }

  static void advance(const Forward& v) {
    Vec recalled = v.recalled[kCandidate];
    if (kResetAfter) recalled = gate(v, kReset) * (v.tape[kReach] = recalled);
    Vec candidate = v.tape[kCandidate] = tanh(v.tape[kCandidate] + recalled), old = v.tape[kOld] = v.state[0];
    Vec keep = gate(v, kKeep);
    v.state[0] = keep * old + (1 - keep) * candidate;
  }

  static void retreat(const Backward& v) {
    Vec reset = v.tape[kReset], keep = v.tape[kKeep], candidate = v.tape[kCandidate], d_h = v.d_state[0];
    Vec d_keep = v.d_projected[kKeep] = d_h * (v.tape[kOld] - candidate) * sigmoid_slope(keep);
    Vec d_candidate = v.d_projected[kCandidate] = d_h * (1 - keep) * tanh_slope(candidate);
    v.d_state[0] = d_h * keep;
    if (kResetAfter) {
      v.d_recalled[kReset] = v.d_projected[kReset] = d_candidate * v.tape[kReach] * sigmoid_slope(reset);
      v.d_recalled[kKeep] = d_keep;
      v.d_recalled[kCandidate] = d_candidate * reset;
    }
  }

  // `d_seen` comes in as the gradient of what `prepare` wrote.
  static void unprepare(const Backward& v) {
    v.d_projected[kReset] = v.d_seen[0] * v.tape[kGates] * sigmoid_slope(v.tape[kReset]);
    v.d_seen[0] *= v.tape[kReset];
  }
};
