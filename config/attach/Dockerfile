# From the repository's root: docker build -f config/attach/Dockerfile -t controlplane:local .
# CI does not build this image.
FROM python:3.11-slim
COPY pyproject.toml requirements.lock README.md LICENSE /src/
COPY controlplane /src/controlplane
RUN pip install --no-cache-dir --constraint /src/requirements.lock /src
USER 65532
ENTRYPOINT ["controlplane"]
CMD ["attach"]
