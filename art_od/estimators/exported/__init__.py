"""Detectors as they are deployed: ONNX, TorchScript, torch.export and raw modules, read through layouts."""
