// Registers the kernels with torch through its stable ABI. ganblot_fast/ops/cuda_backend.py is the
// only caller: it has checked the shapes, and passes dense tensors on one device.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <vector>

#include "kernels.h"

namespace ganblot {
namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Maybe = std::optional<Tensor>;
using Numbers = std::vector<double>;

// Unless `x` is empty, calls run(call) on its device, with the caller's stream there.
template <class Run>
void on_device(const Tensor& x, const Run& run) {
  const ScalarType type = x.scalar_type();
  STD_TORCH_CHECK(
      type == ScalarType::Float || type == ScalarType::Half || type == ScalarType::BFloat16,
      "the CUDA kernels take float32, float16 and bfloat16");
  if (x.numel() == 0) return;
  gpu::Call call = {};
  if (type != ScalarType::Float)
    call.dtype = type == ScalarType::Half ? gpu::Dtype::f16 : gpu::Dtype::bf16;
  const torch::stable::accelerator::DeviceGuard guard(x.get_device_index());
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(x.get_device_index(), &call.stream));
  run(call);
}

// The typed accessor checks the dtype.
const float* floats(const Maybe& tensor) {
  return tensor ? tensor->const_data_ptr<float>() : nullptr;
}

// A batch of one serves every sample.
Index sample_stride(const Maybe& tensor) {
  return tensor && tensor->size(0) > 1 ? tensor->stride(0) : 0;
}

gpu::Ramp as_ramp(const Numbers& ramp) {
  return {float(ramp.at(0)), float(ramp.at(1)), float(ramp.at(2))};
}

gpu::Epilogue as_epilogue(Index channels, Index pixels, bool channels_last, const Maybe& scale,
                          const Maybe& noise, const Maybe& bias, const Numbers& ramp,
                          const Maybe& residual) {
  return {channels, pixels, channels_last, floats(scale), {floats(noise), sample_stride(noise)},
          floats(bias), as_ramp(ramp),
          {residual ? residual->const_data_ptr() : nullptr, sample_stride(residual)}};
}

Cells<void> as_cells(const Tensor& x, const Tensor& table, double scale, double offset) {
  return {x.const_data_ptr(), x.size(0), x.size(1), table.size(1), table.size(2), scale, offset};
}

void bias_act(Tensor y, Tensor x, Index channels, Index pixels, bool channels_last, Maybe scale,
              Maybe noise, Maybe bias, Numbers ramp, Maybe residual) {
  on_device(x, [&](gpu::Call call) {
    gpu::bias_act(call, y.mutable_data_ptr(), x.const_data_ptr(), x.numel(),
                  as_epilogue(channels, pixels, channels_last, scale, noise, bias, ramp, residual));
  });
}

void bias_act_gradient(Tensor result, Tensor y, Tensor grad, Numbers ramp) {
  on_device(y, [&](gpu::Call call) {
    gpu::bias_act_gradient(call, result.mutable_data_ptr(), y.const_data_ptr(),
                           grad.const_data_ptr(), y.numel(), as_ramp(ramp));
  });
}

void upfirdn2d(Tensor y, Tensor x, Tensor taps, std::vector<Index> window, bool channels_last,
               Maybe scale, Maybe noise, Maybe bias, Numbers ramp, Maybe residual) {
  on_device(x, [&](gpu::Call call) {
    const Index depth = channels_last ? x.size(1) : 1;
    gpu::upfirdn2d(call,
                   {y.mutable_data_ptr(), x.const_data_ptr(), floats(taps),
                    x.size(0) * x.size(1) / depth, depth, x.size(2), x.size(3), y.size(2),
                    y.size(3), taps.size(0), taps.size(1), window.at(0), window.at(1), window.at(2),
                    window.at(3), window.at(4), window.at(5)},
                   as_epilogue(y.size(1), y.size(2) * y.size(3), channels_last, scale, noise, bias,
                               ramp, residual));
  });
}

void cell_moments(Tensor sums, Tensor x, Maybe weights, double scale, double offset) {
  on_device(x, [&](gpu::Call call) {
    gpu::cell_moments(call, as_cells(x, sums, scale, offset), floats(weights),
                      sums.mutable_data_ptr<double>(), sums.size(3));
  });
}

void cell_polynomial(Tensor y, Tensor x, Tensor table, double scale, double offset) {
  on_device(x, [&](gpu::Call call) {
    gpu::cell_polynomial(call, as_cells(x, table, scale, offset), table.const_data_ptr<double>(),
                         y.mutable_data_ptr());
  });
}

void keyed_noise(Tensor y, Tensor keys, Tensor quantiles) {
  on_device(y, [&](gpu::Call call) {
    gpu::keyed_noise(call, {y.mutable_data_ptr<float>(), keys.const_data_ptr<Index>(),
                            floats(quantiles), y.size(0), y.size(2), y.size(3)});
  });
}

}  // namespace

#define EPILOGUE \
  "bool channels_last, Tensor? scale, Tensor? noise, Tensor? bias, float[] ramp, Tensor? residual"

STABLE_TORCH_LIBRARY(ganblot_cuda, m) {
  m.def("bias_act(Tensor(a!) y, Tensor x, int channels, int pixels, " EPILOGUE ") -> ()");
  m.def("bias_act_gradient(Tensor(a!) result, Tensor y, Tensor grad, float[] ramp) -> ()");
  m.def("upfirdn2d(Tensor(a!) y, Tensor x, Tensor taps, int[] window, " EPILOGUE ") -> ()");
  m.def("cell_moments(Tensor(a!) sums, Tensor x, Tensor? weights, float scale, "
        "float offset) -> ()");
  m.def("cell_polynomial(Tensor(a!) y, Tensor x, Tensor table, float scale, float offset) -> ()");
  m.def("keyed_noise(Tensor(a!) y, Tensor keys, Tensor quantiles) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ganblot_cuda, CUDA, m) {
  m.impl("bias_act", TORCH_BOX(&bias_act));
  m.impl("bias_act_gradient", TORCH_BOX(&bias_act_gradient));
  m.impl("upfirdn2d", TORCH_BOX(&upfirdn2d));
  m.impl("cell_moments", TORCH_BOX(&cell_moments));
  m.impl("cell_polynomial", TORCH_BOX(&cell_polynomial));
  m.impl("keyed_noise", TORCH_BOX(&keyed_noise));
}

}  // namespace ganblot
