# From the repository's root: docker build -f docker/Dockerfile -t npuserve .

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/npuserve/bin:$PATH


FROM base AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# On Linux, PyPI's torch is a CUDA build of several GB. Set this empty to use pip's own index.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt ./
RUN python -m venv /opt/npuserve \
    && pip install --constraint constraints.txt --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch \
    && if pip show torch | grep -Eq '^Requires:.*(cuda|nvidia)'; then \
        echo "This torch is a CUDA build; set TORCH_INDEX to an index of CPU builds." >&2; exit 1; \
    fi

# No -march: the core holds kernels for every instruction set, and picks one when it starts.
COPY CMakeLists.txt LICENSE README.md pyproject.toml ./
COPY engine engine
COPY server server
# Set it to ray for an image that runs replicas.
ARG EXTRAS=
RUN pip install --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"


FROM base
# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home npuserve \
    && install -d -o npuserve -g npuserve /cache
COPY --from=build /opt/npuserve /opt/npuserve
ENV HF_HOME=/cache/huggingface \
    NPUSERVE_CACHE_DIR=/cache/npuserve \
    NPUSERVE_HOST=0.0.0.0 \
    NPUSERVE_PORT=8000
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /cache
EXPOSE 8000

# The first start downloads and compiles the models. http.client, unlike urllib, ignores proxies.
HEALTHCHECK --interval=15s --timeout=5s --start-period=15m \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['NPUSERVE_PORT']), timeout=4); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]

ENTRYPOINT ["npuserve"]
CMD ["serve"]
