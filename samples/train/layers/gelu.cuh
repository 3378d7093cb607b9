// GPT-2's GELU, x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))), and its slope.
#pragma once

namespace train {

struct Gelu {
  __device__ explicit Gelu(float x) {
    constexpr float linear_term = 0.7978845608F;
    constexpr float cubic_term = 0.044715F * linear_term;
    const float square = x * x;
    float tanh = 0;  // The hardware's errs by 2^-11, which is less than bf16 rounds by.
    asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(x * (linear_term + cubic_term * square)));
    const float gate = 0.5F + 0.5F * tanh;
    value = x * gate;
    slope = gate + (value - value * tanh) * (linear_term + 3 * cubic_term * square);
  }

  float value;
  float slope;
};

}  // namespace train
