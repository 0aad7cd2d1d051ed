version: v2
modules:
- path: plugin-sdk/proto
lint:
  use: [STANDARD]
breaking:
  use: [FILE]
