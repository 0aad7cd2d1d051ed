version: "2"
run:
  build-tags: [soak, release, upgrade]
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - durationcheck
  - errorlint
  - gocritic
  - lll
  - misspell
  - nilnesserr
  - revive
  - unconvert
  - unparam
  - usestdlibvars
  - wastedassign
  settings:
    lll:
      line-length: 120
      tab-width: 4
    misspell:
      ignore-rules: [cancelled, labelled]
  exclusions:
    generated: strict
    # Unchecked errors from Close and from printing.
    presets: [std-error-handling]
    rules:
    # A marker cannot be wrapped.
    - linters: [lll]
      source: '^\s*// \+kubebuilder:'
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/volumecontrollermanager/volume-controller-manager]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
