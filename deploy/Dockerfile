# Build from the repository root:
#   docker build -f deploy/Dockerfile -t offnominal .
#   docker build -f deploy/Dockerfile -t offnominal:gpu --build-arg TORCH=cu132 .    (run it with --gpus all)
# TORCH names a PyTorch index, which must have the version in constraints.txt. That version is built for CUDA 13.2.
FROM python:3.14-slim AS build
ARG TORCH=cpu
WORKDIR /src
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt uv \
 && uv venv /opt/offnominal \
 && uv pip install --no-cache --compile-bytecode --python /opt/offnominal --torch-backend "$TORCH" \
      --constraints constraints.txt .

FROM python:3.14-slim
COPY --from=build /opt/offnominal /opt/offnominal
RUN useradd --uid 10001 offnominal
USER 10001
ENV PATH=/opt/offnominal/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
ENTRYPOINT ["offnominal"]
CMD ["run"]
