"""The emulated NPU: its op set, memory, runtime and two executors. It knows no model."""
