// A stand-in for MIOpen that computes f32 convolutions on the host, for tests. It works with the HIP stand-in, whose
// device memory the host can reach. MIOPEN_STANDIN makes it `wrong`, `slow` or `failing`.

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "miopen.h"

struct miopenHandle { void* stream; bool searched; };
struct miopenTensorDescriptor { std::array<int, 4> sizes, strides; };
struct miopenConvolutionDescriptor { int pad[2], stride[2], dilation[2], groups; bool deterministic; };

namespace {

constexpr int BAD_PARAMETER = 3, NOT_IMPLEMENTED = 6, ALGORITHM = 5;
constexpr size_t WORKSPACE_BYTES = 1000;

bool acts(const char* how) {
    const char* chosen = std::getenv("MIOPEN_STANDIN");
    return chosen && std::strcmp(chosen, how) == 0;
}

int wait_for(void* stream) {
    static void* hip = dlopen(std::getenv("MEGENGINELITE_HIP_LIBRARY"), RTLD_NOW);
    return reinterpret_cast<int (*)(void*)>(dlsym(hip, "hipStreamSynchronize"))(stream);
}

int offset(miopenTensorDescriptor_t tensor, int n, int c, int h, int w) {
    return n * tensor->strides[0] + c * tensor->strides[1] + h * tensor->strides[2] + w * tensor->strides[3];
}

}  // namespace

int miopenCreateWithStream(miopenHandle_t* handle, void* stream) {
    return *handle = new miopenHandle{stream, false}, 0;
}
int miopenSetStream(miopenHandle_t handle, void* stream) { return handle->stream = stream, 0; }
int miopenDestroy(miopenHandle_t handle) { return delete handle, 0; }
int miopenCreateTensorDescriptor(miopenTensorDescriptor_t* tensor) { return *tensor = new miopenTensorDescriptor{}, 0; }
int miopenDestroyTensorDescriptor(miopenTensorDescriptor_t tensor) { return delete tensor, 0; }
int miopenCreateConvolutionDescriptor(miopenConvolutionDescriptor_t* c) {
    return *c = new miopenConvolutionDescriptor{}, 0;
}
int miopenDestroyConvolutionDescriptor(miopenConvolutionDescriptor_t convolution) { return delete convolution, 0; }
int miopenSetConvolutionGroupCount(miopenConvolutionDescriptor_t c, int groups) { return c->groups = groups, 0; }
int miopenSetConvolutionAttribute(miopenConvolutionDescriptor_t c, int attribute, int value) {
    return attribute == 1 ? c->deterministic = value, 0 : BAD_PARAMETER;
}

int miopenSetTensorDescriptor(miopenTensorDescriptor_t tensor, int dtype, int rank, const int* sizes,
    const int* strides) {
    if (dtype != miopenFloat || rank != 4) return NOT_IMPLEMENTED;
    for (int axis = 0; axis < rank; axis++) tensor->sizes[axis] = sizes[axis], tensor->strides[axis] = strides[axis];
    return 0;
}

int miopenInitConvolutionDescriptor(miopenConvolutionDescriptor_t convolution, int mode, int pad_h, int pad_w,
                                    int stride_h, int stride_w, int dilation_h, int dilation_w) {
    *convolution = {{pad_h, pad_w}, {stride_h, stride_w}, {dilation_h, dilation_w}, 1};
    return mode == miopenConvolution ? 0 : NOT_IMPLEMENTED;
}

int miopenConvolutionForwardGetWorkSpaceSize(miopenHandle_t, miopenTensorDescriptor_t w, miopenTensorDescriptor_t x,
                                             miopenConvolutionDescriptor_t convolution, miopenTensorDescriptor_t y,
                                             size_t* bytes) {
    *bytes = WORKSPACE_BYTES;
    return x->sizes[1] == w->sizes[1] * convolution->groups && y->sizes[1] == w->sizes[0] ? 0 : BAD_PARAMETER;
}

int miopenFindConvolutionForwardAlgorithm(miopenHandle_t handle, miopenTensorDescriptor_t, const void*,
                                          miopenTensorDescriptor_t, const void*, miopenConvolutionDescriptor_t,
                                          miopenTensorDescriptor_t, void*, int, int* found,
                                          miopenConvAlgoPerf_t* results, void*, size_t, bool) {
    handle->searched = true;
    *found = 1;
    *results = {ALGORITHM, 0, WORKSPACE_BYTES};
    return acts("failing") ? NOT_IMPLEMENTED : 0;
}

int miopenConvolutionForward(miopenHandle_t handle, const void* alpha, miopenTensorDescriptor_t xd, const void* x,
                             miopenTensorDescriptor_t wd, const void* w, miopenConvolutionDescriptor_t c, int algorithm,
                             const void* beta, miopenTensorDescriptor_t yd, void* y, void* workspace, size_t bytes) {
    if (!handle->searched || algorithm != ALGORITHM || bytes < WORKSPACE_BYTES || *(const float*)beta != 0) {
        return BAD_PARAMETER;
    }
    if (!c->deterministic) return BAD_PARAMETER;
    if (wait_for(handle->stream) != 0) return BAD_PARAMETER;
    std::memset(workspace, 0xff, WORKSPACE_BYTES);
    if (acts("slow")) usleep(300'000);
    const float factor = *(const float*)alpha * (acts("wrong") ? 1.01f : 1);
    const auto [filters, depth, taps_down, taps_across] = wd->sizes;
    for (int n = 0; n < yd->sizes[0]; n++)
        for (int row = 0; row < yd->sizes[2]; row++)
            for (int column = 0; column < yd->sizes[3]; column++)
                for (int filter = 0; filter < filters; filter++) {
                    float sum = 0;
                    for (int i = 0; i < taps_down; i++)
                        for (int j = 0; j < taps_across; j++) {
                            int top = row * c->stride[0] + i * c->dilation[0] - c->pad[0];
                            int left = column * c->stride[1] + j * c->dilation[1] - c->pad[1];
                            if (top < 0 || top >= xd->sizes[2] || left < 0 || left >= xd->sizes[3]) continue;
                            int first = filter / (filters / c->groups) * depth;
                            for (int k = 0; k < depth; k++)
                                sum += ((const float*)x)[offset(xd, n, first + k, top, left)] *
                                       ((const float*)w)[offset(wd, filter, k, i, j)];
                        }
                    ((float*)y)[offset(yd, n, filter, row, column)] = factor * sum;
                }
    return 0;
}
