"""The clients, which need only gRPC, protobuf and NumPy."""
