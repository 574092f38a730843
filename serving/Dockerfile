# Stock TF Serving with the configs beside this file. Mount an export at /models/translator.
#
#   docker build --tag translator-serving serving
#
# The image is published for x86-64 only. On ARM, use `keras-attention serve`.
FROM --platform=linux/amd64 tensorflow/serving:2.20.0

COPY --chmod=0755 models.config batching.config monitoring.config draining.sh ready.sh /config/
USER 65534:65534
EXPOSE 8500 8501
HEALTHCHECK --interval=10s --start-period=5m CMD ["bash", "/config/ready.sh", "8501", "translator"]

# `keras-attention serve` takes the same flags. The default of four gRPC threads a core would
# refuse requests long before a batch is full.
ENTRYPOINT ["bash", "/config/draining.sh", "tensorflow_model_server", \
    "--port=8500", \
    "--rest_api_port=8501", \
    "--grpc_max_threads=256", \
    "--model_config_file=/config/models.config", \
    "--enable_batching=true", \
    "--batching_parameters_file=/config/batching.config", \
    "--monitoring_config_file=/config/monitoring.config"]
