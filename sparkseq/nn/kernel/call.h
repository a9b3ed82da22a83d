// What Python hands the kernel.
#pragma once

// `_Call` in library.py mirrors this. Every tensor is contiguous, and `inputs` and `hidden` are multiples of kLine.
struct Call {
  long equations, rows, total_length, distinct, inputs, gates, hidden, reverse, threads;
  const bool* is_token;  // (rows, total_length)
  const long* lookup;    // (rows, total_length): each token's row of x. Null where x is the padded batch itself.
  float* x;              // (distinct, inputs) or (rows, total_length, inputs)
  float* projected;      // With a lookup, room for (distinct, gates). Backward, zeros, and that much for each thread.
  float* mask;           // (rows, hidden), or null
  float *weight_ih, *weight_hh, *bias_ih, *bias_hh, *peepholes;
  float* tape;     // (tokens, tape_width), or null if no backward pass follows
  float* state;    // (rows, states * hidden): the first on the way in, the last on the way out. Backward, the gradient.
  float* outputs;  // (rows, total_length, hidden). Backward, the gradient.
  float* d_x;      // Null if it is not wanted.
  float *d_weight_ih, *d_weight_hh, *d_bias_ih, *d_bias_hh, *d_peepholes;  // Zeros, and one of each for each thread.
  long units;  // How many of `hidden` are real. The rest pad it to a multiple of kLine, and have no weights.
};
