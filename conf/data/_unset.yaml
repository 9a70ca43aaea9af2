# No place of its own: evaluate then takes the data that the checkpoint was trained on.
format: null
root: null
train: {annotations: null, images: null}
val: {annotations: null, images: null}
test: {annotations: null, images: null}
