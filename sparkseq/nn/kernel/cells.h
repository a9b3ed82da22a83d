// Each cell's equations and their derivatives, on one register of a token's units.
//
// `forward` finds the projected input in the first parts of the token's tape, and saves there what `backward` needs.
// The part after the gates is `masked_h`: the input of the recurrent product, which is h after any dropout mask.
// `backward` turns the gradient of the new state into that of the old, apart from what goes through `masked_h`.
#pragma once

#include "vector.h"

// The same units in each part of a row, such as its four gates.
struct Parts {
  float* data;
  long width;
  Vec& operator[](long part) const { return at(data + part * width); }
};

// `recurrent` is the recurrent product, weight_hh masked_h + bias_hh.
struct ForwardArgs { Parts tape, recurrent, state, peepholes; };
struct BackwardArgs { Parts tape, peepholes, d_state, d_projected, d_recurrent, d_masked_h, d_peepholes; };

// Each derivative takes the activation's output.
inline Vec sigmoid_derivative(Vec y) { return y * (1 - y); }
inline Vec tanh_derivative(Vec y) { return 1 - y * y; }

struct CellDefaults {
  static constexpr long kStates = 1;
  // How many of the last gates need the reset gate first. Their recurrent product reads the tape's last part, which
  // `reset_forward` writes, instead of `masked_h`.
  static constexpr long kLateGates = 0;
  // Whether a gate's input product and recurrent product are simply added, so that they have one gradient.
  static constexpr bool kAddsProducts = true;
  // Without a recurrent product there is no weight_hh, bias_hh or `masked_h`.
  static constexpr bool kHasRecurrentProduct = true;
};

struct Rnn : CellDefaults {
  enum { kOutput, kGates, kTape };

  static void forward(const ForwardArgs& v) {
    v.state[0] = v.tape[kOutput] = tanh(v.tape[kOutput] + v.recurrent[kOutput]);
  }

  static void backward(const BackwardArgs& v) {
    v.d_projected[kOutput] = v.d_state[0] * tanh_derivative(v.tape[kOutput]);
    v.d_state[0] = Vec{};
  }
};

template <bool kPeepholes>
struct Lstm : CellDefaults {
  static constexpr long kStates = 2;
  enum { kInput, kForget, kCandidate, kOutput, kGates, kOldC, kTape };

  static void forward(const ForwardArgs& v) {
    auto preactivation = [&](long gate) { return v.tape[gate] + v.recurrent[gate]; };
    auto gate = [&](long gate, long peephole, Vec c) {
      return v.tape[gate] = sigmoid(kPeepholes ? preactivation(gate) + v.peepholes[peephole] * c : preactivation(gate));
    };
    Vec old_c = v.tape[kOldC] = v.state[1];
    Vec candidate = v.tape[kCandidate] = tanh(preactivation(kCandidate));
    Vec c = v.state[1] = gate(kForget, 1, old_c) * old_c + gate(kInput, 0, old_c) * candidate;
    v.state[0] = gate(kOutput, 2, c) * tanh(c);
  }

  static void backward(const BackwardArgs& v) {
    Vec input = v.tape[kInput], forget = v.tape[kForget], candidate = v.tape[kCandidate], output = v.tape[kOutput];
    Vec old_c = v.tape[kOldC];
    Vec c = forget * old_c + input * candidate;
    Vec tanh_c = tanh(c);
    Vec d_h = v.d_state[0];
    Vec d_output = v.d_projected[kOutput] = d_h * tanh_c * sigmoid_derivative(output);
    Vec d_c = v.d_state[1] + d_h * output * tanh_derivative(tanh_c);
    if (kPeepholes) d_c += d_output * v.peepholes[2];
    Vec d_input = v.d_projected[kInput] = d_c * candidate * sigmoid_derivative(input);
    Vec d_forget = v.d_projected[kForget] = d_c * old_c * sigmoid_derivative(forget);
    v.d_projected[kCandidate] = d_c * input * tanh_derivative(candidate);
    v.d_state[0] = Vec{};
    v.d_state[1] = d_c * forget;
    if (kPeepholes) {
      v.d_state[1] += d_input * v.peepholes[0] + d_forget * v.peepholes[1];
      v.d_peepholes[0] += d_input * old_c;
      v.d_peepholes[1] += d_forget * old_c;
      v.d_peepholes[2] += d_output * c;
    }
  }
};

template <bool kResetAfter>
struct Gru : CellDefaults {
  static constexpr long kLateGates = kResetAfter ? 0 : 1;
  static constexpr bool kAddsProducts = !kResetAfter;
  // With kResetAfter, kResetTerm is the candidate's recurrent product before the reset gate acts on it. Without, it
  // is that product's input.
  enum { kReset, kUpdate, kCandidate, kGates, kOldH, kResetTerm, kTape };

  static Vec gate(const ForwardArgs& v, long gate) { return v.tape[gate] = sigmoid(v.tape[gate] + v.recurrent[gate]); }

  static void reset_forward(const ForwardArgs& v) { v.tape[kResetTerm] = gate(v, kReset) * v.tape[kGates]; }

  static void forward(const ForwardArgs& v) {
    Vec recurrent = v.recurrent[kCandidate];
    if (kResetAfter) recurrent = gate(v, kReset) * (v.tape[kResetTerm] = recurrent);
    Vec candidate = v.tape[kCandidate] = tanh(v.tape[kCandidate] + recurrent);
    Vec old_h = v.tape[kOldH] = v.state[0];
    Vec update = gate(v, kUpdate);
    v.state[0] = update * old_h + (1 - update) * candidate;
  }

  static void backward(const BackwardArgs& v) {
    Vec reset = v.tape[kReset], update = v.tape[kUpdate], candidate = v.tape[kCandidate];
    Vec d_h = v.d_state[0];
    Vec d_update = v.d_projected[kUpdate] = d_h * (v.tape[kOldH] - candidate) * sigmoid_derivative(update);
    Vec d_candidate = v.d_projected[kCandidate] = d_h * (1 - update) * tanh_derivative(candidate);
    v.d_state[0] = d_h * update;
    if (kResetAfter) {
      v.d_recurrent[kReset] = v.d_projected[kReset] = d_candidate * v.tape[kResetTerm] * sigmoid_derivative(reset);
      v.d_recurrent[kUpdate] = d_update;
      v.d_recurrent[kCandidate] = d_candidate * reset;
    }
  }

  // `d_masked_h` comes in as the gradient of what `reset_forward` wrote.
  static void reset_backward(const BackwardArgs& v) {
    v.d_projected[kReset] = v.d_masked_h[0] * v.tape[kGates] * sigmoid_derivative(v.tape[kReset]);
    v.d_masked_h[0] *= v.tape[kReset];
  }
};

struct MinGru : CellDefaults {
  static constexpr bool kHasRecurrentProduct = false;
  // `forward` replaces the candidate with the old state's distance from it.
  enum { kUpdate, kCandidate, kGates, kTape = kGates };

  static void forward(const ForwardArgs& v) {
    Vec update = v.tape[kUpdate] = sigmoid(v.tape[kUpdate]);
    Vec candidate = v.tape[kCandidate];
    v.tape[kCandidate] = v.state[0] - candidate;
    v.state[0] = update * v.state[0] + (1 - update) * candidate;
  }

  static void backward(const BackwardArgs& v) {
    Vec update = v.tape[kUpdate];
    Vec d_h = v.d_state[0];
    v.d_projected[kUpdate] = d_h * v.tape[kCandidate] * sigmoid_derivative(update);
    v.d_projected[kCandidate] = d_h * (1 - update);
    v.d_state[0] = d_h * update;
  }
};
