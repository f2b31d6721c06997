"""`tch2trt self-test`: the first run on a GPU."""
