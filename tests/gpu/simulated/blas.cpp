// Matrix products, at 10 TFLOP/s. The real cuBLAS is loaded too, for all else.
#include <cublasLt.h>
#include <cublas_v2.h>

#include "card.h"

struct cublasContext {
  cudaStream_t stream;
};

namespace {

constexpr cublasStatus_t kDone = CUBLAS_STATUS_SUCCESS;

cublasStatus_t multiply(cudaStream_t stream, int64_t m, int64_t n, int64_t k) {
  return card::launch(stream, "gemm", 2000 + m * n * k / 5000) ? CUBLAS_STATUS_EXECUTION_FAILED : kDone;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return *handle = new cublasContext{}, kDone; }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return delete handle, kDone; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, kDone;
}
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t) { return kDone; }
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return kDone; }

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                           const float*, const float*, int, const float*, int, const float*, float*, int) {
  return multiply(handle->stream, m, n, k);
}

// The real library describes the matrices, which needs no card.
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return *handle = nullptr, kDone; }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  return *results = {}, *count = 1, kDone;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t, const void*, const void*,
                              cublasLtMatrixLayout_t left, const void*, cublasLtMatrixLayout_t, const void*,
                              const void*, cublasLtMatrixLayout_t, void*, cublasLtMatrixLayout_t result,
                              const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t stream) {
  auto size = [](cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t side) {
    uint64_t value = 1;
    size_t written;
    cublasLtMatrixLayoutGetAttribute(layout, side, &value, sizeof value, &written);
    return value;
  };
  return multiply(stream, size(left, CUBLASLT_MATRIX_LAYOUT_ROWS), size(left, CUBLASLT_MATRIX_LAYOUT_COLS),
                  size(result, CUBLASLT_MATRIX_LAYOUT_COLS));
}
