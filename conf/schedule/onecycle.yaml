# Half a cosine up, then half a cosine down, with the rates of torch's OneCycleLR.
kind: onecycle
images: null
warmup: 0.3
start_factor: 0.04
end_factor: 0.000004
