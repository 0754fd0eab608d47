// An op's attributes, inputs and outputs as checked C++ values, and the registration of its kernel.
#pragma once

#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "base.h"
#include "tensorflow_c.h"

namespace tfext {

using Integers = std::vector<int64_t>;

template <typename T>
constexpr c::Type kTypeOf = std::is_same_v<T, const float>     ? c::kFloat
                            : std::is_same_v<T, const int32_t> ? c::kInt32
                            : std::is_same_v<T, const int64_t> ? c::kInt64
                                                               : c::kString;

class Status {
 public:
  c::Status* get() const { return status_.get(); }
  void check() const {
    if (c::GetCode(get()) == c::kResourceExhausted) throw std::bad_alloc();
    if (c::GetCode(get()) != c::kOk) refuse(c::Message(get()));
  }

  // Runs `work`, and hands a failure to `report`, since no exception may reach TensorFlow.
  template <typename Work, typename Owner>
  void guard(Work work, Owner* owner, void (*report)(Owner*, c::Status*)) const {
    try {
      return work();
    } catch (const std::invalid_argument& error) {
      c::SetStatus(get(), c::kInvalidArgument, error.what());
    } catch (const std::exception& error) {
      c::SetStatus(get(), c::kResourceExhausted, error.what());
    }
    report(owner, get());
  }

 private:
  std::unique_ptr<c::Status, void (*)(c::Status*)> status_{c::NewStatus(), c::DeleteStatus};
};

struct Attributes {
  c::Construction* construction;
  Status status;

  int64_t number(const char* name) const {
    int64_t value = 0;
    c::OpKernelConstruction_GetAttrInt64(construction, name, &value, status.get());
    status.check();
    return value;
  }

  // A list of `count` numbers from `least` to `most`.
  Integers list(const char* name, int64_t count, int64_t least, int64_t most = INT32_MAX) const {
    int32_t size = 0, bytes = 0;
    c::OpKernelConstruction_GetAttrSize(construction, name, &size, &bytes, status.get());
    status.check();
    require(std::max(size, 0) == count, "`", name, "` needs ", count, " values, not ", size, ".");
    Integers values(count);
    c::OpKernelConstruction_GetAttrInt64List(construction, name, values.data(), count, status.get());
    status.check();
    for (const int64_t value : values) {
      require(least <= value && value <= most, "`", name, "` cannot hold ", value, ".");
    }
    return values;
  }
};

struct Tensor {
  const c::Tensor* tensor;

  int rank() const { return c::NumDims(tensor); }
  template <typename T>
  bool holds() const {
    return c::TensorType(tensor) == kTypeOf<const T>;
  }

  // A vector is one column, and a scalar one cell.
  template <typename T>
  Matrix<T> matrix() const {
    require(holds<T>() && rank() <= 2, "Got a tensor of type ", c::TensorType(tensor), " and rank ",
            rank(), ", for type ", kTypeOf<const T>, " and a rank up to 2.");
    const auto size = [&](int axis) { return axis < rank() ? c::Dim(tensor, axis) : 1; };
    const Matrix<T> view{static_cast<T*>(c::TensorData(tensor)), size(0), size(1)};
    require(view.data || !view.size(), "A variable has no value yet.");
    return view;
  }
};

// One run of a kernel. It holds its tensors, and the locks of its variables, until it ends.
class Call {
 public:
  explicit Call(c::Context* context) : context_(context) {}
  Call(const Call&) = delete;
  ~Call() {
    for (c::Tensor* tensor : held_) c::DeleteTensor(tensor);
    if (locks_) c::ReleaseVariableInputLockHolder(locks_);
  }

  // The first `count` inputs, which may be written in place. Even a lookup needs the exclusive
  // lock: under it TensorFlow swaps the buffer of a variable whose memory someone else holds.
  std::vector<Matrix<float>> variables(int count) {
    std::vector<int> inputs(count);
    std::iota(inputs.begin(), inputs.end(), 0);
    c::MaybeLockVariableInputMutexesInOrder(context_, /*exclusive=*/true, /*sparse=*/true,
                                            inputs.data(), count, copy, &locks_, status.get());
    status.check();
    std::vector<Matrix<float>> found;
    for (; next_ < count; ++next_) {
      c::Tensor* value = nullptr;
      c::GetInputTensorFromVariable(context_, next_, true, false, true, copy, &value, status.get());
      found.push_back(hold(value).matrix<float>());
    }
    return found;
  }

  Tensor next_input() {
    c::Tensor* input = nullptr;
    c::GetInput(context_, next_++, &input, status.get());
    return hold(input);
  }

  std::vector<Tensor> next_inputs(int64_t count) {
    std::vector<Tensor> inputs;
    while (count--) inputs.push_back(next_input());
    return inputs;
  }

  template <typename T>
  Matrix<T> next_output(const Integers& shape) {
    size_t bytes = sizeof(T);
    for (const int64_t size : shape) {
      require(size >= 0 && size <= INT32_MAX, "An output cannot have an axis of ", size, ".");
      bytes *= size;
    }
    c::Tensor* output = c::AllocateOutput(context_, outputs_++, kTypeOf<const T>, shape.data(),
                                          shape.size(), bytes, status.get());
    return hold(output).template matrix<T>();
  }

  // The parts end to end: a vector or, given a width, a matrix.
  template <typename T>
  void join_into_output(const std::vector<std::vector<T>>& parts, int64_t width = 0) {
    int64_t size = 0;
    for (const auto& part : parts) size += part.size();
    T* end = next_output<T>(width ? Integers{size / width, width} : Integers{size}).data;
    for (const auto& part : parts) end = std::copy(part.begin(), part.end(), end);
  }

  Status status;

 private:
  Tensor hold(c::Tensor* tensor) {
    if (tensor) held_.push_back(tensor);
    status.check();
    require(tensor != nullptr, "A variable does not exist on this device.");
    return {tensor};
  }

  // TensorFlow asks for this when an earlier read still shares a variable's memory.
  static void copy(c::Context*, c::Tensor* from, c::Tensor* to) {
    const int type = c::TensorType(from);
    const bool is_bytes = type != c::kString && type != c::kResource && type != c::kVariant;
    const size_t size = c::TensorByteSize(from);
    if (is_bytes && size) std::memcpy(c::TensorData(to), c::TensorData(from), size);
    c::DeleteTensor(from);
    c::DeleteTensor(to);
  }

  c::Context* context_;
  c::Locks* locks_ = nullptr;
  std::vector<c::Tensor*> held_;
  int next_ = 0, outputs_ = 0;
};

using Specs = std::vector<const char*>;

// `Kernel` is made from `Attributes`, and has `void run(Call&) const`.
template <typename Kernel>
void define(const char* name, const Specs& inputs, const Specs& outputs, const Specs& attributes) {
  const Status status;
  c::Definition* const op = c::NewOpDefinitionBuilder(name);
  for (const char* spec : inputs) c::OpDefinitionBuilderAddInput(op, spec);
  for (const char* spec : outputs) c::OpDefinitionBuilderAddOutput(op, spec);
  for (const char* spec : attributes) c::OpDefinitionBuilderAddAttr(op, spec);
  c::OpDefinitionBuilderSetShapeInferenceFunction(op, c::ShapeInferenceContextSetUnknownShape);
  c::RegisterOpDefinition(op, status.get());

  const auto create = [](c::Construction* construction) -> void* {
    const Attributes given{construction, {}};
    Kernel* kernel = nullptr;
    const auto make = [&] { kernel = new Kernel(given); };
    given.status.guard(make, construction, c::OpKernelConstruction_Failure);
    return kernel;
  };
  const auto compute = [](void* kernel, c::Context* context) {
    Call call(context);
    const auto run = [&] { static_cast<const Kernel*>(kernel)->run(call); };
    call.status.guard(run, context, c::OpKernelContext_Failure);
  };
  const auto destroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  c::RegisterKernelBuilder(name, c::NewKernelBuilder(name, "CPU", create, compute, destroy),
                           status.get());
}

}  // namespace tfext
