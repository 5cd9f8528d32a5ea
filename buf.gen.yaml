version: v2
clean: true
inputs:
  - directory: proto
plugins:
  - local: protoc-gen-es
    out: gen
    opt: target=ts,import_extension=ts,erasable_syntax=true
