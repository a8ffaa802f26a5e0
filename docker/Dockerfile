# From the repository's root: docker build -f docker/Dockerfile -t dask-dimred .

FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY dask_dimred dask_dimred
RUN python -m venv /opt/venv
RUN /opt/venv/bin/pip install --no-cache-dir ".[anndata,dashboard,gcs,plot,s3,xarray]"

FROM build AS build-jupyter
RUN /opt/venv/bin/pip install --no-cache-dir ".[notebook]" jupyterlab

FROM python:3.12-slim AS base
RUN useradd --create-home --uid 1000 dimred && install -d -o dimred /data
# Numba cannot keep its compiled kernels beside a package that belongs to root.
ENV PATH=/opt/venv/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib
WORKDIR /data
USER 1000

FROM base AS jupyter
COPY --from=build-jupyter /opt/venv /opt/venv
COPY --chown=1000 examples /home/dimred/examples

FROM base AS runtime
COPY --from=build /opt/venv /opt/venv
CMD ["dask-dimred", "--help"]
