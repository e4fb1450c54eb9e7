"""The No-U-Turn sampler for one model that the kernels compute."""
