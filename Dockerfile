# The build stage needs Node as nodejs.org builds it, on glibc. It runs on the target's
# architecture, since the executable is a copy of its Node.
ARG BASE_IMAGE=node:26-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run compile \
 && mkdir -p /image/usr/local/bin && mkdir -m 1777 /image/tmp \
 && cp build/nodeplug /image/usr/local/bin/ \
 && for library in $(LD_TRACE_LOADED_OBJECTS=1 build/nodeplug | grep -o '/[^ ]*'); do \
      mkdir -p "/image${library%/*}" && cp -L "$library" "/image$library" || exit; \
    done

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/nodeplug"]
