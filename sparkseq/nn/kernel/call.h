// What Python hands the kernel.
#pragma once

// One direction of a layer. `_Call` in library.py mirrors this. Every tensor but `outputs` is contiguous, and `inputs`
// and `hidden` are multiples of kLine.
struct Call {
  long equations, rows, total_length, distinct, inputs, gates, hidden, reverse;
  long units;          // How many of `hidden` are real. The rest pad it to a multiple of kLine, and have no weights.
  long output_stride;  // From one position of `outputs` to the next. Another direction's may lie between.
  long shares;         // The parts that the work is cut into, each for one thread.
  const bool* is_token;  // (rows, total_length)
  const long* lookup;    // (rows, total_length): each token's row of x. Null where x is the padded batch itself.
  float* x;              // (distinct, inputs) or (rows, total_length, inputs)
  float* projected;      // With a lookup, room for (distinct, gates). Backward, that much for each share.
  float* mask;           // (rows, hidden), or null
  float *weight_ih, *weight_hh, *bias_ih, *bias_hh, *peepholes;
  float* tape;     // (tokens, tape_width), or null if no backward pass follows
  float* outputs;  // (rows, total_length, hidden). Backward, the gradient, or null for zeros.
  // Each part of the state is (rows, hidden). Null is zeros on the way in, and not wanted on the way out. Backward, the
  // last state's gradient goes in, and the first's comes out.
  float *h_in, *c_in, *h_out, *c_out;
  float* d_x;                                                              // Null if it is not wanted.
  float *d_weight_ih, *d_weight_hh, *d_bias_ih, *d_bias_hh, *d_peepholes;  // Room for one of each for each share.
};
