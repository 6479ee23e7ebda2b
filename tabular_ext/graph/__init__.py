"An encoding as an ONNX graph, for `export_onnx(raw_inputs=True)`."
