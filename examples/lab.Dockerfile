# An image of a program, for the chart. It is built in the folder where nodeplug-compile has put lab.cjs.
ARG BASE_IMAGE=node:26-slim
FROM ${BASE_IMAGE}
COPY lab.cjs lab.koffi.node /opt/lab/
# Under this name, "kubectl exec POD -- nodeplug explain" runs the program's own explain.
RUN ln -s /opt/lab/lab.cjs /usr/local/bin/nodeplug
# This fails the build if lab.koffi.node was made for another architecture.
RUN ["nodeplug", "--nodeplug-self-check"]
ENTRYPOINT ["nodeplug"]
