from mshep_rl.scoring.model import is_out_of_memory


def test_each_way_of_saying_out_of_memory():
    said = ["CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "CUDA error: out of memory"]
    assert [is_out_of_memory(RuntimeError(text)) for text in (*said, "device-side assert")] == [True, True, False]
