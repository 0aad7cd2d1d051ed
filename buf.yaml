version: v2
modules:
- path: plugin-sdk/proto
- path: providers/csiaddons/proto
  lint:
    # Its names are another project's.
    use: [BASIC]
    except: [PACKAGE_DIRECTORY_MATCH]
lint:
  use: [STANDARD]
breaking:
  use: [FILE]
