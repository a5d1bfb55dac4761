FROM python:3.11-slim
ARG EXTRAS=hdfs,hive,kafka,s3
RUN --mount=target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]" \
    && cdc-assets compile \
    && useradd --uid 10001 --create-home cdc
USER 10001
WORKDIR /srv/cdc
EXPOSE 9464
ENTRYPOINT ["cdc-assets"]
CMD ["sync", "--follow", "--listen", "0.0.0.0:9464"]
