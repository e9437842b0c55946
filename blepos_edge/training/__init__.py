"""Training, which runs on a workstation and needs PyTorch."""
