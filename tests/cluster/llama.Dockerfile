FROM localhost/base
COPY --from=llama . /opt/llama
COPY libggml-qlinear.so /opt/plugin/
COPY ggml-qlinear /opt/plugin/ggml-qlinear
ENV GGML_BACKEND_PATH=/opt/plugin/libggml-qlinear.so
ENTRYPOINT ["/opt/llama/bin/llama-server", "--override-tensor", ".=QLINEAR"]
