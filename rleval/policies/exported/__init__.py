"""Exported networks: ONNX, torch.export and TorchScript."""
