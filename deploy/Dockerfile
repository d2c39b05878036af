# The full image, which has every command, and a smaller one for agents. From the repository's root:
#
#     docker build --file deploy/Dockerfile --tag fedbandit:0.3.0 .
#     docker build --file deploy/Dockerfile --target agent --tag fedbandit-agent:0.3.0 .
#
# BASE is any image with Python 3.11 or newer and its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS system
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home fedbandit \
    && install --directory --owner fedbandit --group fedbandit /data

FROM system AS agent-files
# Further packages for pip, such as pyarrow for Parquet tables, or those that your own policy or source imports.
ARG AGENT_PACKAGES=
COPY . /source
# pip compiles the bytecode, which a read-only container would otherwise do again at every start.
RUN python3 -m venv /opt/fedbandit \
    && /opt/fedbandit/bin/pip install --quiet --no-cache-dir --no-deps /source \
    && /opt/fedbandit/bin/pip install --quiet --no-cache-dir --no-warn-conflicts \
        --constraint /source/requirements.lock --requirement /source/deploy/agent-requirements.txt ${AGENT_PACKAGES} \
    && /opt/fedbandit/bin/pip uninstall --quiet --yes pip setuptools
# What no agent reads: the other packages, NumPy's tests, and the system's manuals, translations, installers and
# Perl library.
RUN cd /opt/fedbandit/lib/python3*/site-packages \
    && rm -r /source fedbandit_server fedbandit_lab \
    && find numpy -name tests -prune -exec rm -r {} + \
    && rm -rf /usr/share/man /usr/share/info /usr/share/locale /usr/share/python-wheels /var/cache/* /var/lib/apt/lists \
        /usr/local/lib/python3*/ensurepip /usr/local/lib/python3*/site-packages/pip* /usr/local/bin/pip* \
        /usr/share/perl /usr/lib/*/perl /usr/lib/*/libperl.so* \
    && if [ -d /usr/share/doc ]; then find /usr/share/doc -type f ! -name copyright -delete; fi

# Files that a later layer deletes still have to be pulled, so what is left is copied into a single one.
FROM scratch AS agent
COPY --from=agent-files / /
ENV PATH=/opt/fedbandit/bin:/usr/local/bin:/usr/bin:/bin \
    LANG=C.UTF-8 \
    FEDBANDIT_STATE=/data/state
USER 10001:10001
# Mount a volume here: it holds the agent's state.
WORKDIR /data
EXPOSE 8100
ENTRYPOINT ["fedbandit"]
CMD ["agent", "--help"]

FROM ${BASE} AS build
ARG EXTRAS=kafka,mqtt,postgres
COPY . /source
RUN python3 -m venv /opt/fedbandit \
    && /opt/fedbandit/bin/pip install --quiet --no-cache-dir --constraint /source/requirements.lock "/source[${EXTRAS}]" \
    && /opt/fedbandit/bin/pip uninstall --quiet --yes pip setuptools

# The last stage is the default.
FROM system AS full
COPY --from=build /opt/fedbandit /opt/fedbandit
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
