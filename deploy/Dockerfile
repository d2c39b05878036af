# One image for the server and for agents. From the repository's root:
#
#     docker build --file deploy/Dockerfile --tag fedbandit:0.2.0 .
#
# BASE is any image with Python 3.11 or newer and its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ARG EXTRAS=kafka,mqtt,postgres
COPY . /source
# pip compiles the bytecode, which a read-only container would otherwise do again at every start.
RUN python3 -m venv /opt/fedbandit \
    && /opt/fedbandit/bin/pip install --quiet --no-cache-dir "/source[${EXTRAS}]" \
    && /opt/fedbandit/bin/pip uninstall --quiet --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/fedbandit /opt/fedbandit
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home fedbandit \
    && install --directory --owner fedbandit --group fedbandit /data
# The server listens beyond loopback, so it does not start without FEDBANDIT_ADMIN_TOKEN.
ENV PATH=/opt/fedbandit/bin:/usr/local/bin:/usr/bin:/bin \
    FEDBANDIT_HOST=0.0.0.0 \
    FEDBANDIT_STATE=/data/state
USER 10001:10001
# Mount a volume here: it holds the server's SQLite file, or an agent's state.
WORKDIR /data
EXPOSE 8000 8100
ENTRYPOINT ["fedbandit"]
CMD ["serve"]
