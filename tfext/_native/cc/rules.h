// How each optimizer changes a row. The `_rule` methods in tfext/optimizers are the definition.
//
// A rule is read from a vector of floats, in the order of its members.
#pragma once

#include <array>
#include <cmath>
#include <tuple>

#include "sums.h"

namespace tfext {

using Row = float* __restrict;
using Gradient = const float* __restrict;

struct Adagrad {
  static constexpr int kSlots = 1;
  float rate, epsilon;

  void operator()(int64_t width, Gradient g, Row weights, Row accumulator) const {
    for (int64_t j = 0; j < width; ++j) {
      accumulator[j] += g[j] * g[j];
      weights[j] -= g[j] / std::sqrt(accumulator[j] + epsilon) * rate;
    }
  }
};

struct RowwiseAdagrad {
  static constexpr int kSlots = 1;
  float rate, epsilon;

  void operator()(int64_t width, Gradient g, Row weights, Row accumulator) const {
    float squares = 0;
    for (int64_t j = 0; j < width; ++j) squares += g[j] * g[j];
    *accumulator += squares / width;
    add_scaled(weights, g, -rate / std::sqrt(*accumulator + epsilon), width);
  }
};

// Its rate is already corrected for the moments' bias.
struct Adam {
  static constexpr int kSlots = 2;
  float rate, one_minus_beta_1, one_minus_beta_2, epsilon;

  void operator()(int64_t width, Gradient g, Row weights, Row momentum, Row velocity,
                  Row peak = nullptr) const {
    for (int64_t j = 0; j < width; ++j) {
      momentum[j] += (g[j] - momentum[j]) * one_minus_beta_1;
      velocity[j] += (g[j] * g[j] - velocity[j]) * one_minus_beta_2;
      const float scale = peak ? peak[j] = std::max(velocity[j], peak[j]) : velocity[j];
      weights[j] -= momentum[j] * rate / (std::sqrt(scale) + epsilon);
    }
  }
};

struct Amsgrad : Adam {
  static constexpr int kSlots = 3;
};

struct Ftrl {
  static constexpr int kSlots = 2;
  float rate, power, l1, l2, shrinkage, beta;

  void operator()(int64_t width, Gradient g, Row weights, Row accumulator, Row linear) const {
    const auto apply = [&](auto damping) {
      for (int64_t j = 0; j < width; ++j) {
        const float before = damping(accumulator[j]);
        const float after = damping(accumulator[j] += g[j] * g[j]);
        // Start from the linear term that gives the weight as it is, which may have been loaded.
        const float pull = weights[j] * (before / rate + (2 * l2 + beta / rate));
        linear[j] = weights[j] == 0 ? std::min(std::max(linear[j], -l1), l1)
                                    : -pull - std::copysign(l1, weights[j]);
        linear[j] += g[j] + 2 * shrinkage * weights[j] - (after - before) / rate * weights[j];
        const float quadratic = after / rate + (2 * l2 + beta / rate);
        const float solution = (std::min(std::max(linear[j], -l1), l1) - linear[j]) / quadratic;
        weights[j] = quadratic == 0 ? 0 : solution;
      }
    };
    if (rate == 0) return;
    if (power == -0.5f) return apply([](float sum) { return std::sqrt(sum); });
    apply([&](float sum) { return std::pow(sum, -power); });
  }
};

template <typename Rule>
constexpr int64_t slot_width(int64_t table_width) {
  return std::is_same_v<Rule, RowwiseAdagrad> ? 1 : table_width;
}

// The table, and then its slots.
template <typename Rule>
using Variables = std::array<Matrix<float>, 1 + Rule::kSlots>;

template <typename Rule>
TFEXT_VECTORIZED static void update(const Sums& sums, const Rule rule, const float decay,
                                    const Variables<Rule> variables) {
  const int64_t count = sums.ids.size();
  with_width(sums.width, [&](const auto width) {
    const auto update_rows = [&](const Matrix<float> table, const auto... slots) {
      const int64_t of_slot = slot_width<Rule>(width);
      for (int64_t i = -kLookAhead; i < count; ++i) {
        if (i + kLookAhead < count) {
          const int64_t ahead = sums.ids[i + kLookAhead];
          prefetch(table.data + ahead * width, width);
          (prefetch(slots.data + ahead * of_slot, of_slot), ...);
        }
        if (i < 0) continue;
        const int64_t id = sums.ids[i];
        float* const weights = table.data + id * width;
        for (int64_t j = 0; decay != 0 && j < width; ++j) weights[j] -= weights[j] * decay;
        rule(width, sums.rows.data() + i * width, weights, slots.data + id * of_slot...);
      }
    };
    std::apply(update_rows, variables);
  });
}

}  // namespace tfext
