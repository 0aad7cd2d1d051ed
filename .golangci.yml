version: "2"
run:
  build-tags: [soak, release]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, durationcheck, errorlint, gocritic, misspell, nilnesserr, revive, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    misspell:
      ignore-rules: [cancelled, labelled]
  exclusions:
    # Closing what was only read, and printing.
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/volumecontrollermanager/volume-controller-manager]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
