# The build stage needs a Node on glibc. It runs on the target's architecture, since that Node is
# what the image runs. docs/reference/chart.md has the command for 32-bit Arm.
ARG BASE_IMAGE=node:26-slim

FROM ${BASE_IMAGE} AS build
# "executable" needs Node as nodejs.org builds it. "script" is for any other, and for 32-bit Arm.
ARG FORM=executable
RUN command -v strip || (apt-get -qq update && apt-get -qq install --no-install-recommends binutils)
WORKDIR /source
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN sh scripts/image_root.sh "$FORM" /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin
# This fails the build if the image lacks a library that Node or the native code of `follow` needs.
RUN ["/usr/local/bin/nodeplug", "--nodeplug-self-check"]
ENTRYPOINT ["/usr/local/bin/nodeplug"]
