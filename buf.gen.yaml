version: v2
plugins:
- local: [go, tool, -modfile=test/tools/go.mod, protoc-gen-go]
  out: .
  opt: module=github.com/volumecontrollermanager/volume-controller-manager
- local: [go, tool, -modfile=test/tools/go.mod, protoc-gen-go-grpc]
  out: .
  opt: module=github.com/volumecontrollermanager/volume-controller-manager
